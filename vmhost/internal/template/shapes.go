//go:build linux

package template

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// sharedBase returns a base of the built-in template or of a shared one. Each has a pointer of its own, so that no
// object grows with the number of tenants. One that must be booted counts against the user who asks for it.
func (l *Library) sharedBase(ctx context.Context, user Owner, base storedBase, boot filler) (stored.Set, error) {
	shape := fmt.Sprintf("%d-%d-%d", base.Shape.VCPUs, base.Shape.MemoryMiB, base.Shape.DiskMiB)
	name := "bases/" + base.Family + "/" + shape
	_, known := l.sets.found.Load(name)
	if known || user == Shared || slices.Contains(l.DefaultShapes, base.Shape) {
		return l.sets.find(ctx, name, boot)
	}
	// Tenants share a boot that is under way, so a refusal must not come from within it.
	set, err := once(ctx, l.sets, "look up "+name, func() (stored.Set, error) { return l.sets.lookUp(name) })
	if err == nil {
		l.sets.found.Store(name, set)
	}
	if !errors.Is(err, bucket.ErrNotFound) {
		return set, err
	}
	if err := l.countShape(ctx, user, base.Family, shape); err != nil {
		return stored.Set{}, err
	}
	return l.sets.find(ctx, name, boot)
}

// countShape notes in an empty object that a tenant has asked for a new base, unless it has maxShapes in that family.
func (l *Library) countShape(ctx context.Context, tenant Owner, family, shape string) error {
	b, folder := l.sets.bucket, tenant.prefix()+"shapes/"+family+"/"
	counted, err := b.List(ctx, folder, "", 2*maxShapes)
	if err != nil || slices.Contains(counted, folder+shape) {
		return err
	}
	if len(counted) >= maxShapes {
		return errTooManyShapes
	}
	// A tenant that has an object and no key is taken to have lost the key.
	if _, err := l.sets.keys.Tenant(ctx, string(tenant)); err != nil {
		return err
	}
	if err := b.Put(ctx, folder+shape, nil); err != nil {
		return err
	}
	// Other requests may have taken the last places meanwhile.
	counted, err = b.List(ctx, folder, "", maxShapes+1)
	if err != nil || len(counted) <= maxShapes {
		return err
	}
	if err := b.Delete(ctx, folder+shape); err != nil {
		return err
	}
	return errTooManyShapes
}
