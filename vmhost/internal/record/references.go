//go:build linux

package record

import (
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// References implements [snapshot.Referrer].
func (r Record) References() []snapshot.Ref {
	return append(originAndVolumes(r.Origin, r.Volumes), r.Machine, r.MachineOutput, r.Output)
}

// References implements [snapshot.Referrer].
func (s Snapshot) References() []snapshot.Ref {
	return append(originAndVolumes(s.Origin, s.Volumes), s.Machine, s.MachineOutput)
}

func originAndVolumes(origin stored.Origin, volumes []stored.Mounted) []snapshot.Ref {
	refs := origin.References()
	for _, mounted := range volumes {
		refs = append(refs, mounted.Data)
	}
	return refs
}
