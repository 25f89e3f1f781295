//go:build linux

package record

import (
	"slices"

	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// References implements [snapshot.Referrer].
func (r Record) References() []snapshot.Ref {
	refs := originAndVolumes(r.Origin, slices.Concat(r.Volumes, r.MachineVolumes))
	return append(refs, r.Machine, r.MachineOutput, r.Output, r.Files)
}

// References implements [snapshot.Referrer].
func (s Snapshot) References() []snapshot.Ref {
	return append(originAndVolumes(s.Origin, s.Volumes), s.Machine, s.MachineOutput, s.Files)
}

func originAndVolumes(origin stored.Origin, volumes []stored.Mounted) []snapshot.Ref {
	refs := origin.References()
	for _, mounted := range volumes {
		refs = append(refs, mounted.Data)
	}
	return refs
}
