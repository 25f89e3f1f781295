//go:build linux

package template

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/machine"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// slowestMiBPerSecond gives a rescue time to fetch and copy a full disk.
const slowestMiBPerSecond = 10

// Rescue boots the disk of a stored machine whose memory may not load here, and
// returns a base of that alone, stored under prefix. Nil changes is the base's disk.
//
// It runs no program from that disk, not even the template's start command: the
// session's rules do not bind the machine yet, and its user may have changed any of them.
func (l *Library) Rescue(ctx context.Context, driver machine.Driver, tenant, prefix string, origin Origin, changes *snapshot.Manifest) (Origin, error) {
	old, err := l.open(ctx, driver, tenant, origin)
	if err != nil {
		return Origin{}, err
	}
	defer old.Release()
	rebuildDisk := func(ctx context.Context, path string) error {
		disk, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		defer disk.Close()
		if err := sparse.Copy(disk, filepath.Join(old.Dir, diskFile)); err != nil || changes == nil {
			return err
		}
		return changes.Extract(ctx, map[string]io.WriterAt{diskFile: disk})
	}
	digest, err := l.shelf.add(func(into string) error {
		ctx, cancel := context.WithTimeout(ctx, bootTimeout+time.Duration(origin.Shape.DiskMiB)*time.Second/slowestMiBPerSecond)
		defer cancel()
		fresh := &Base{Driver: driver, Image: old.Image, Shape: origin.Shape, Dir: into}
		// Mounting replays the journal of a disk that was never unmounted.
		return fresh.withBooted(ctx, l.machines, rebuildDisk, func(m machine.Machine, link *guest.Link, dir string) error {
			return fresh.capture(ctx, m, link, dir)
		})
	})
	if err != nil {
		return Origin{}, fmt.Errorf("boot the stored disk: %w", err)
	}
	origin.Platform = driver.Platform()
	if origin.Base, _, err = l.shelf.store(ctx, tenant, prefix, digest); err != nil {
		return Origin{}, fmt.Errorf("store the rescued machine: %w", err)
	}
	return origin, nil
}
