//go:build linux

package template

import (
	"context"
	"errors"

	"github.com/berth-sh/berth/vmhost/internal/machine"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// Rescue boots the disk of a stored machine whose memory may not load here, and
// returns a base of that alone, stored under prefix. Nil changes is the base's disk.
func (l *Library) Rescue(ctx context.Context, driver machine.Driver, tenant, prefix string, origin Origin, changes *snapshot.Manifest) (Origin, error) {
	return Origin{}, errors.ErrUnsupported
}
