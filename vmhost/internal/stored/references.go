package stored

import "github.com/berth-sh/berth/vmhost/internal/snapshot"

// References implements [snapshot.Referrer].
func (o Origin) References() []snapshot.Ref { return []snapshot.Ref{o.Image.Manifest, o.Base.Manifest} }
