// Package buildstore keeps in the bucket what outlasts the requests of a build: uploads that wait for it and, if it
// runs in the background, its state and its log. All of it is sealed with its tenant's key.
//
// A tenant has one index, which is replaced by compare-and-swap. An object is written only after the index has come
// to name its folder, so one that was listed before the index was read, and is not named there, can be deleted.
package buildstore

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"path"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/layout"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

const formatVersion = 1

// Store is one host's way to the builds of all.
type Store struct {
	Bucket    bucket.Bucket
	Snapshots *snapshot.Store
	Directory directory.Directory
	HostID    string
	Lease     time.Duration
	Log       *slog.Logger
}

// index has both its lists oldest first.
type index struct {
	Version int       `json:"version"`
	Builds  []*entry  `json:"builds"`
	Uploads []*upload `json:"uploads"`
}

func prefix(tenant string) string   { return "tenants/" + tenant + "/builds/" }
func indexKey(tenant string) string { return prefix(tenant) + "index" }

// folders returns those that have the index's objects.
func (x *index) folders() (ids []string) {
	for _, e := range x.Builds {
		ids = append(ids, e.ID)
	}
	for _, u := range x.Uploads {
		ids = append(ids, u.ID)
	}
	return ids
}

func (s *Store) get(ctx context.Context, tenant, key string) ([]byte, bucket.ETag, error) {
	sealed, tag, err := s.Bucket.Get(ctx, key)
	if err != nil {
		return nil, "", err
	}
	vault, err := s.Snapshots.Tenant(ctx, tenant)
	if err != nil {
		return nil, "", err
	}
	plain, err := vault.Unseal(key, sealed)
	return plain, tag, err
}

func (s *Store) put(ctx context.Context, tenant, key string, plain []byte) error {
	vault, err := s.Snapshots.Tenant(ctx, tenant)
	if err != nil {
		return err
	}
	return s.Bucket.Put(ctx, key, vault.Seal(key, plain))
}

// read leaves out what has expired.
func (s *Store) read(ctx context.Context, tenant string) (*index, bucket.ETag, error) {
	x := &index{Version: formatVersion}
	plain, tag, err := s.get(ctx, tenant, indexKey(tenant))
	if errors.Is(err, bucket.ErrNotFound) {
		return x, "", nil
	}
	if err != nil {
		return nil, "", err
	}
	if json.Unmarshal(plain, x) != nil {
		return nil, "", layout.Damaged(indexKey(tenant))
	}
	if x.Version > formatVersion {
		return nil, "", layout.LaterVersion(indexKey(tenant), x.Version, formatVersion)
	}
	x.Builds = slices.DeleteFunc(x.Builds, (*entry).expired)
	x.Uploads = slices.DeleteFunc(x.Uploads, (*upload).expired)
	return x, tag, nil
}

// update applies change to the index as it is, again if someone else writes first. It deletes what change drops.
func (s *Store) update(ctx context.Context, tenant string, change func(*index) error) error {
	for {
		x, tag, err := s.read(ctx, tenant)
		if err != nil {
			return err
		}
		before := x.folders()
		if err := change(x); err != nil {
			return err
		}
		plain, err := json.Marshal(x)
		if err != nil {
			return err
		}
		vault, err := s.Snapshots.Tenant(ctx, tenant)
		if err != nil {
			return err
		}
		_, err = s.Bucket.Swap(ctx, indexKey(tenant), tag, vault.Seal(indexKey(tenant), plain))
		if errors.Is(err, bucket.ErrConflict) && ctx.Err() == nil {
			continue
		}
		after := x.folders()
		if err == nil && slices.ContainsFunc(before, func(id string) bool { return !slices.Contains(after, id) }) {
			_ = s.sweep(ctx, tenant) // or a later sweep does it
		}
		return err
	}
}

// Sweep deletes every tenant's expired logs and uploads, and what a host that died has left.
func (s *Store) Sweep(ctx context.Context) (failures error) {
	for tenant, err := range s.Snapshots.Tenants(ctx) {
		if err == nil {
			err = s.sweep(ctx, tenant)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

func (s *Store) sweep(ctx context.Context, tenant string) error {
	var keys []string
	for key, err := range bucket.Keys(ctx, s.Bucket, prefix(tenant), "") {
		if err != nil {
			return err
		}
		if key != indexKey(tenant) {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	x, _, err := s.read(ctx, tenant)
	if err != nil {
		return err
	}
	named := x.folders()
	keys = slices.DeleteFunc(keys, func(key string) bool { return slices.Contains(named, path.Base(path.Dir(key))) })
	return bucket.All(keys, func(key string) error { return s.Bucket.Delete(ctx, key) })
}

func isRefusal(err error) bool {
	problem, ok := errors.AsType[*protocol.Problem](err)
	return ok && problem.Fault == protocol.FaultCaller
}
