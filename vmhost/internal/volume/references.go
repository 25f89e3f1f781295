//go:build linux

package volume

import "github.com/berth-sh/berth/vmhost/internal/snapshot"

// EmptyRecord returns a value into which a volume's record can be decoded.
func EmptyRecord() snapshot.Referrer { return new(record) }

// References implements [snapshot.Referrer].
func (r record) References() []snapshot.Ref { return []snapshot.Ref{r.Data} }
