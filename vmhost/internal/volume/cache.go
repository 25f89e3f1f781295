//go:build linux

package volume

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/hostcache"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// tempMaxAge is how long a file that is being made may go unwritten before it counts as a dead host's.
const tempMaxAge = time.Hour

// cached returns the file that all read-only mounts of some content share on this host. It stays while dir does.
func (s *Store) cached(ctx context.Context, tenant string, data snapshot.Ref, dir string) (string, error) {
	entry := filepath.Join(s.cache, fmt.Sprintf("%x", sha256.Sum256([]byte(tenant+" "+string(data)))))
	for {
		release, err := hostcache.Hold(entry)
		if err == nil {
			s.releaseAfter(dir, release)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return entry, err
		}
		_, err, _ = s.fetching.Do(entry, func() (any, error) { return nil, s.fetch(ctx, tenant, data, entry) })
		// The fetch may have been that of a caller who has gone.
		if err != nil && (ctx.Err() != nil || !errors.Is(err, context.Canceled)) {
			return "", err
		}
	}
}

// releaseAfter calls release some time after dir has gone.
func (s *Store) releaseAfter(dir string, release func()) {
	time.AfterFunc(s.recheck, func() {
		if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
			release()
			return
		}
		s.releaseAfter(dir, release)
	})
}

// fetch makes an entry, which is whole if it exists, even after a power cut.
func (s *Store) fetch(ctx context.Context, tenant string, data snapshot.Ref, entry string) error {
	path, err := s.tempPath()
	if err != nil {
		return err
	}
	defer os.Remove(path)
	if err := s.download(ctx, tenant, data, path); err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	// A VMM that runs as another user may read the file when it is handed it, and cannot reach it by name.
	if err := file.Chmod(0o444); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	// Unlike a rename, this leaves an entry that another process has made and holds.
	if err := os.Link(path, entry); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// tempPath returns an unused name in the cache, of the kind that eviction passes over.
func (s *Store) tempPath() (string, error) {
	if err := os.MkdirAll(s.cache, 0o700); err != nil {
		return "", err
	}
	entries, err := os.ReadDir(s.cache)
	for _, entry := range entries {
		info, gone := entry.Info()
		if gone == nil && strings.HasPrefix(entry.Name(), ".") && s.now().Sub(info.ModTime()) > tempMaxAge {
			_ = os.Remove(filepath.Join(s.cache, entry.Name())) // or the next caller does
		}
	}
	return filepath.Join(s.cache, "."+rand.Text()), err
}
