//go:build linux

package template

import (
	"context"
	"fmt"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// slowestMiBPerSecond gives a rescue time to fetch and copy a full disk.
const slowestMiBPerSecond = 10

// Rescue boots the files of a saved instance that may not load here, and
// returns a base of those alone, stored under prefix. Nil changes means the base's files.
//
// It runs no program among those files, not even the template's start command: the
// session's rules do not bind the machine yet, and its user may have changed any of them.
func (l *Library) Rescue(
	ctx context.Context, rt runtime.Runtime, tenant, prefix string, origin stored.Origin, changes *snapshot.Manifest,
) (stored.Origin, error) {
	old, err := l.open(ctx, rt, tenant, origin)
	if err != nil {
		return stored.Origin{}, err
	}
	defer old.Release()
	digest, err := l.sets.add(func(into string) error {
		copyTime := time.Duration(origin.Shape.DiskMiB) * time.Second / slowestMiBPerSecond
		ctx, cancel := context.WithTimeout(ctx, bootTimeout+copyTime)
		defer cancel()
		fresh := &Base{Runtime: rt, Root: old.Root, Shape: origin.Shape, Dir: into}
		files := old.with(changes)
		return fresh.Booted(ctx, l.machines, &files, func(instance runtime.Instance, link *guest.Link) error {
			return fresh.save(ctx, instance, link)
		})
	})
	if err != nil {
		return stored.Origin{}, fmt.Errorf("boot the stored disk: %w", err)
	}
	origin.Platform = rt.Platform()
	origin.Base, _, err = l.sets.store(ctx, tenant, prefix, digest)
	if err != nil {
		return stored.Origin{}, fmt.Errorf("store the rescued machine: %w", err)
	}
	return origin, nil
}
