//go:build linux

package gvisor

import (
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

func (*sandbox) mountVolumes(mounts []guest.Mount) error {
	if len(mounts) > 0 {
		return protocol.ErrNotAFolder.Errorf("the sandbox was given no volume for %s", mounts[0].Path)
	}
	return nil
}
