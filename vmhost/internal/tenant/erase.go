//go:build linux

package tenant

import (
	"cmp"
	"context"
	"path"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

const (
	keyPrefix = "keys/tenants/"
	// An empty object here names a tenant whose data may not all be gone.
	erasingPrefix = "erasing/"
)

// Condemn refuses the tenant from now on, and lists it as [Store.Erasing].
func (s *Store) Condemn(ctx context.Context, name string) error {
	if err := s.bucket.Put(ctx, erasingPrefix+name, nil); err != nil {
		return err
	}
	_, err := s.Change(ctx, name, func(t *protocol.Tenant) error {
		if t.DeletedAt.IsZero() {
			*t = protocol.Tenant{Name: name, DeletedAt: time.Now().UTC()}
		}
		return nil
	})
	return err
}

// Erasing returns some of the tenants that have been condemned and not yet forgotten. One that cannot be read hides no other.
func (s *Store) Erasing(ctx context.Context) (tenants []protocol.Tenant, err error) {
	keys, err := s.bucket.List(ctx, erasingPrefix, "", 1000)
	for _, key := range keys {
		t, readErr := s.Get(ctx, path.Base(key))
		if err = cmp.Or(err, readErr); !t.DeletedAt.IsZero() {
			tenants = append(tenants, t)
		}
	}
	return tenants, err
}

// Erase deletes all that a condemned tenant stored, and its key. No host may have a machine of the tenant's.
func (s *Store) Erase(ctx context.Context, name string) error {
	records := record.Store{Bucket: s.bucket}
	for _, folder := range []string{"tenants/", "lists/", "collection/"} {
		if err := records.Clear(ctx, folder+name+"/"); err != nil {
			return err
		}
	}
	return s.bucket.Delete(ctx, keyPrefix+name)
}

// Forget takes an erased tenant off the list, once no late write can come.
func (s *Store) Forget(ctx context.Context, name string) error {
	return s.bucket.Delete(ctx, erasingPrefix+name)
}
