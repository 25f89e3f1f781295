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
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/hostcache"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// pointer is the object that gives a set a name.
type pointer struct {
	Version int `json:"version"`
	Set
}

const (
	pointerVersion = 1
	shelfPrefix    = "templates/"
)

// shelf keeps sets in the bucket, and copies of them in the cache. Only those of
// the built-in template have names here, and those are never deleted.
type shelf struct {
	ctx    context.Context
	bucket bucket.Bucket
	keys   *snapshot.Store
	cache  string
	log    *slog.Logger

	flights singleflight.Group
	working sync.RWMutex // read-locked by every flight
	found   sync.Map     // name to Set
}

func newShelf(ctx context.Context, b bucket.Bucket, keys *snapshot.Store, cache string, log *slog.Logger) *shelf {
	return &shelf{ctx: ctx, bucket: b, keys: keys, cache: cache, log: log}
}

func (s *shelf) wait() {
	s.working.Lock()
	defer s.working.Unlock()
	s.found.Clear()
}

// once shares one run of work among all who ask for key meanwhile.
func (s *shelf) once(ctx context.Context, key string, work func() (any, error)) (any, error) {
	flight := s.flights.DoChan(key, func() (any, error) {
		if !s.working.TryRLock() {
			return nil, context.Canceled
		}
		defer s.working.RUnlock()
		return work()
	})
	select {
	case result := <-flight:
		return result.Val, result.Err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// find returns the set with the name. If the bucket has none, it publishes the
// cache's or one that build writes into a folder; the first to publish wins.
func (s *shelf) find(ctx context.Context, name string, build func(ctx context.Context, dir string) error) (Set, error) {
	if set, ok := s.found.Load(name); ok {
		return set.(Set), nil
	}
	set, err := s.once(ctx, name, func() (any, error) {
		set, err := s.lookUp(name)
		if errors.Is(err, bucket.ErrNotFound) {
			set, err = s.publish(name, build)
		}
		if err == nil {
			s.found.Store(name, set)
		}
		return set, err
	})
	if err != nil {
		return Set{}, err
	}
	return set.(Set), nil
}

func (s *shelf) lookUp(name string) (Set, error) {
	data, _, err := s.bucket.Get(s.ctx, shelfPrefix+name)
	if err != nil {
		return Set{}, err
	}
	var p pointer
	if json.Unmarshal(data, &p) != nil || p.Version != pointerVersion || !protocol.ValidName(p.Digest) {
		return Set{}, protocol.ErrSnapshotDamaged.Errorf("%s%s is not a pointer of version %d", shelfPrefix, name, pointerVersion)
	}
	return p.Set, nil
}

func (s *shelf) publish(name string, build func(ctx context.Context, dir string) error) (Set, error) {
	digest, err := s.cached(name, func(dir string) error { return build(s.ctx, dir) })
	if err != nil {
		return Set{}, err
	}
	s.log.Info("storing a template's files in the bucket", "name", name)
	set, undo, err := s.store(s.ctx, "", shelfPrefix, digest)
	if err != nil {
		return Set{}, fmt.Errorf("store %s: %w", name, err)
	}
	data, err := json.Marshal(pointer{pointerVersion, set})
	if err != nil {
		return Set{}, err
	}
	if _, err = s.bucket.Swap(s.ctx, shelfPrefix+name, "", data); errors.Is(err, bucket.ErrConflict) {
		undo()
		return s.lookUp(name)
	}
	return set, err
}

// vault returns the vault that encrypts what lies at a key, or under a prefix.
func (s *shelf) vault(ctx context.Context, tenant, key string) (*snapshot.Vault, error) {
	if strings.HasPrefix(key, shelfPrefix) {
		return s.keys.Shared(), nil
	}
	return s.keys.Tenant(ctx, tenant)
}

// store uploads a set from the cache. undo removes it again, provided that nothing names it.
func (s *shelf) store(ctx context.Context, tenant, prefix, digest string) (_ Set, undo func(), err error) {
	vault, err := s.vault(ctx, tenant, prefix)
	if err != nil {
		return Set{}, nil, err
	}
	release, err := hostcache.Hold(s.folder(digest))
	if err != nil {
		return Set{}, nil, err
	}
	defer release()
	writer := vault.NewWriter(ctx, prefix, nil)
	uploaded, err := digestFolder(s.folder(digest), writer)
	if err == nil && uploaded != digest {
		// Building again could link to the same damaged files, and give them a digest of their own.
		err = fmt.Errorf("the files in %s have changed since they were cached: delete %s, and they are made again", s.folder(digest), s.cache)
	}
	var manifest *snapshot.Manifest
	if err == nil {
		manifest, err = writer.Commit(nil)
	}
	if err != nil {
		writer.Abort()
		return Set{}, nil, err
	}
	return Set{Digest: digest, Manifest: manifest.Ref()}, writer.Abort, nil
}

// fetch returns the folder that holds the set, which stays until release is
// called. It downloads a set that the cache lacks, or has damaged.
func (s *shelf) fetch(ctx context.Context, tenant string, set Set) (dir string, release func(), err error) {
	dir = s.folder(set.Digest)
	if release, err = hostcache.Hold(dir); err == nil {
		if s.unchanged(set.Digest) {
			return dir, release, nil
		}
		defer release()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return "", nil, err
	}
	_, err = s.once(ctx, set.Digest+" "+string(set.Manifest), func() (any, error) {
		if s.sound(set.Digest) {
			return nil, nil
		}
		s.log.Info("fetching a template's files from the bucket", "digest", set.Digest)
		digest, err := s.add(func(dir string) error { return s.download(tenant, set.Manifest, dir) })
		if err == nil && digest != set.Digest {
			err = protocol.ErrSnapshotDamaged.Errorf("%s does not hold the files with digest %s", set.Manifest, set.Digest)
		}
		return nil, err
	})
	if err != nil {
		return "", nil, err
	}
	held, err := hostcache.Hold(dir)
	return dir, held, err
}

func (s *shelf) download(tenant string, ref snapshot.Ref, dir string) error {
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
		file, err := os.Create(filepath.Join(dir, filepath.Base(name)))
		if err != nil {
			return err
		}
		defer file.Close()
		if err := file.Truncate(size); err != nil {
			return err
		}
		targets[name] = file
	}
	return manifest.Extract(s.ctx, targets)
}
