//go:build linux

// Package volume keeps disks that outlive sessions. A volume's record names its
// content, which never changes, and the one session that may replace it. That
// session stores its own copy with each pause, and hands the last over when it
// ends. The host copies blocks, and never looks at the file system in them.
package volume

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// Store keeps volumes in the bucket, and copies of read-only ones in the cache.
type Store struct {
	bucket    bucket.Bucket
	snapshots *snapshot.Store
	cache     string
	fetching  singleflight.Group // by cache entry

	now func() time.Time
	// recheck is how long a cache entry may stay held after its machine's folder has gone.
	recheck time.Duration
}

func NewStore(b bucket.Bucket, snapshots *snapshot.Store, cache string) *Store {
	cache = filepath.Join(cache, "volumes-v1")
	return &Store{bucket: b, snapshots: snapshots, cache: cache, now: time.Now, recheck: 30 * time.Second}
}

// notFound is the answer for a volume that does not exist, or is someone else's.
func notFound(name string) error {
	return protocol.ErrVolumeNotFound.Errorf("there is no volume %.80q", name)
}

func (r record) madeBy(p cluster.Principal) bool {
	return p.Is(cluster.Owner{Issuer: r.Issuer, Subject: r.Subject})
}

func (r record) ownedBy(p cluster.Principal) bool { return p.Has(protocol.ScopeAdmin) || r.madeBy(p) }

// checkOwner refuses all but the volume's maker and the tenant's admins.
func (r record) checkOwner(p cluster.Principal) error {
	switch {
	case r.ownedBy(p):
		return nil
	case r.Shared:
		return protocol.ErrForbidden.Errorf(
			"volume %s is someone else's, and shared only to be mounted read-only", r.Name)
	}
	return notFound(r.Name)
}

func (r record) inUse() error {
	return protocol.ErrVolumeInUse.Errorf(
		"volume %s is mounted writable in session %s, which holds it until it is deleted", r.Name, r.HeldBy)
}

// Get returns a volume that p may see.
func (s *Store) Get(ctx context.Context, p cluster.Principal, name string) (protocol.Volume, error) {
	r, err := s.current(ctx, p.Tenant, name)
	if err == nil && (r.Filler != "" || !r.Shared && !r.ownedBy(p)) {
		return protocol.Volume{}, notFound(name)
	}
	return r.Volume, err
}

// List returns the volumes that p may see, by name. It passes over a damaged record, which Get reports.
func (s *Store) List(ctx context.Context, p cluster.Principal) ([]protocol.Volume, error) {
	keys, err := s.keys(ctx, p.Tenant)
	if err != nil {
		return nil, err
	}
	volumes, err := bucket.Map(ctx, keys, func(ctx context.Context, key string) (protocol.Volume, error) {
		name, _, _ := strings.Cut(strings.TrimPrefix(key, folder(p.Tenant)), "/")
		found, err := s.Get(ctx, p, name)
		if errors.Is(err, protocol.ErrVolumeNotFound) || unreadable(err) {
			return found, nil
		}
		return found, err
	})
	volumes = slices.DeleteFunc(volumes, func(v protocol.Volume) bool { return v.Name == "" })
	slices.SortFunc(volumes, func(a, b protocol.Volume) int { return strings.Compare(a.Name, b.Name) })
	return volumes, err
}

// Delete removes a volume, unless a session holds it. Sessions that have it
// read-only keep what they see, and collection takes the rest.
func (s *Store) Delete(ctx context.Context, p cluster.Principal, name string) error {
	return retryOnConflict(func() error {
		r, err := s.current(ctx, p.Tenant, name)
		if err != nil {
			return err
		}
		if err := r.checkOwner(p); err != nil {
			return err
		}
		if r.HeldBy != "" && r.Filler == "" {
			return r.inUse()
		}
		return s.remove(ctx, r)
	})
}
