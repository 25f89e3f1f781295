//go:build linux

package template

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/hostcache"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// pointer is the object that gives a set a name.
type pointer struct {
	Version int `json:"version"`
	stored.Set
}

const (
	pointerVersion = 1
	sharedPrefix   = "templates/"
)

// setStore keeps sets in the bucket, and copies of them in the cache. Only the built-in template's,
// and the bases that tenants add to shared ones, have names here, and those are never deleted.
type setStore struct {
	ctx    context.Context
	bucket bucket.Bucket
	keys   *snapshot.Store
	cache  string
	log    *slog.Logger

	flights singleflight.Group
	working sync.RWMutex // read-locked by every flight
	found   sync.Map     // name to Set
}

func (s *setStore) wait() {
	s.working.Lock()
	defer s.working.Unlock()
	s.found.Clear()
}

// once shares one run of work among all who ask for key meanwhile. The work goes on when they have gone.
func once[T any](ctx context.Context, s *setStore, key string, work func() (T, error)) (T, error) {
	var none T
	flight := s.flights.DoChan(key, func() (any, error) {
		if !s.working.TryRLock() {
			return none, context.Canceled
		}
		defer s.working.RUnlock()
		return work()
	})
	select {
	case result := <-flight:
		return result.Val.(T), result.Err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// filler writes the files of a set into an empty folder.
type filler = func(ctx context.Context, dir string) error

// find returns the set with the name. If the bucket has none, it publishes the
// cache's or one that build writes into a folder; the first to publish wins.
func (s *setStore) find(ctx context.Context, name string, build filler) (stored.Set, error) {
	if set, ok := s.found.Load(name); ok {
		return set.(stored.Set), nil
	}
	return once(ctx, s, name, func() (stored.Set, error) {
		set, err := s.lookUp(name)
		if errors.Is(err, bucket.ErrNotFound) {
			set, err = s.publish(name, build)
		}
		if err == nil {
			s.found.Store(name, set)
		}
		return set, err
	})
}

func (s *setStore) lookUp(name string) (stored.Set, error) {
	data, _, err := s.bucket.Get(s.ctx, sharedPrefix+name)
	if err != nil {
		return stored.Set{}, err
	}
	var p pointer
	if json.Unmarshal(data, &p) != nil || p.Version != pointerVersion || !protocol.ValidName(p.Digest) {
		const damaged = "%s is not a pointer of version %d"
		return stored.Set{}, protocol.ErrSnapshotDamaged.Errorf(damaged, sharedPrefix+name, pointerVersion)
	}
	return p.Set, nil
}

func (s *setStore) publish(name string, build filler) (stored.Set, error) {
	digest, err := s.cached(name, build)
	if err != nil {
		return stored.Set{}, err
	}
	s.log.Info("storing a template's files in the bucket", "name", name)
	set, undo, err := s.store(s.ctx, "", sharedPrefix, digest)
	if err != nil {
		return stored.Set{}, fmt.Errorf("store %s: %w", name, err)
	}
	data, err := json.Marshal(pointer{pointerVersion, set})
	if err != nil {
		return stored.Set{}, err
	}
	_, err = s.bucket.Swap(s.ctx, sharedPrefix+name, "", data)
	if errors.Is(err, bucket.ErrConflict) {
		undo()
		return s.lookUp(name)
	}
	return set, err
}

// vault returns the vault that encrypts what lies at a key, or under a prefix.
func (s *setStore) vault(ctx context.Context, tenant, key string) (*snapshot.Vault, error) {
	if strings.HasPrefix(key, sharedPrefix) {
		return s.keys.Shared(), nil
	}
	return s.keys.Tenant(ctx, tenant)
}

// store uploads a set from the cache. undo removes it again, provided that nothing names it.
// It reuses what it can of the parents.
func (s *setStore) store(
	ctx context.Context, tenant, prefix, digest string, parents ...*snapshot.Manifest,
) (_ stored.Set, undo func(), err error) {
	vault, err := s.vault(ctx, tenant, prefix)
	if err != nil {
		return stored.Set{}, nil, err
	}
	release, err := hostcache.Hold(s.folder(digest))
	if err != nil {
		return stored.Set{}, nil, err
	}
	defer release()
	writer := vault.NewWriter(ctx, prefix, parents...)
	uploaded, err := digestFolder(s.folder(digest), writer)
	if err == nil && uploaded != digest {
		// Building again could link to the same damaged files, and give them a digest of their own.
		const changed = "the files in %s have changed since they were cached: delete %s, and they are made again"
		err = fmt.Errorf(changed, s.folder(digest), s.cache)
	}
	var manifest *snapshot.Manifest
	if err == nil {
		manifest, err = writer.Commit(nil)
	}
	if err != nil {
		writer.Abort()
		return stored.Set{}, nil, err
	}
	return stored.Set{Digest: digest, Manifest: manifest.Ref()}, writer.Abort, nil
}

// fetch returns the folder that holds the set, which stays until release is
// called. It downloads a set that the cache lacks, or has damaged.
func (s *setStore) fetch(ctx context.Context, tenant string, set stored.Set) (dir string, release func(), err error) {
	dir = s.folder(set.Digest)
	release, err = hostcache.Hold(dir)
	switch {
	case err == nil && s.unchanged(set.Digest):
		return dir, release, nil
	case err == nil:
		defer release()
	case !errors.Is(err, fs.ErrNotExist):
		return "", nil, err
	}
	digest, err := once(ctx, s, set.Digest+" "+string(set.Manifest), func() (string, error) {
		if s.intact(set.Digest) {
			return set.Digest, nil
		}
		s.log.Info("fetching a template's files from the bucket", "digest", set.Digest)
		return s.add(func(dir string) error { return s.download(tenant, set.Manifest, dir) })
	})
	if err != nil {
		return "", nil, err
	}
	if digest != set.Digest {
		const other = "%s does not hold the files with digest %s"
		return "", nil, protocol.ErrSnapshotDamaged.Errorf(other, set.Manifest, set.Digest)
	}
	held, err := hostcache.Hold(dir)
	return dir, held, err
}

func (s *setStore) download(tenant string, ref snapshot.Ref, dir string) error {
	vault, err := s.vault(s.ctx, tenant, string(ref))
	if err != nil {
		return err
	}
	manifest, err := vault.Load(s.ctx, ref)
	if err != nil {
		return err
	}
	targets := map[string]io.WriterAt{}
	for name, size := range manifest.Sizes() {
		file, err := createSparse(filepath.Join(dir, filepath.Base(name)), size)
		if err != nil {
			return err
		}
		defer file.Close()
		targets[name] = file
	}
	return manifest.Extract(s.ctx, targets)
}
