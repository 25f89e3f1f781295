//go:build linux

// Package hostcache keeps a host's cache of templates, volumes and packs within its size.
//
// Several processes may share a cache. An entry is held with a shared flock of
// the entry itself, and its modification time says when it was last used.
package hostcache

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

const (
	interval = 10 * time.Second
	// settling spares an entry between being made and being held.
	settling = time.Minute
	// removedFolder takes an entry in one step, so that nobody sees part of one.
	removedFolder = "removed"
	// StepsFolder has the layers of builds. They go after stepLifetime with no use, even if there is room.
	StepsFolder  = "steps-v1"
	stepLifetime = 7 * 24 * time.Hour
)

// folders hold the entries. Names that start with '.' are being written.
var folders = []string{"sets-v1", "volumes-v1", "packs-v1", StepsFolder}

// Hold keeps an entry of the cache, a file or a folder, from being removed by any process until
// release is called, and marks it as used. It reports [fs.ErrNotExist] if the entry has gone.
func Hold(entry string) (release func(), err error) {
	file, err := lock(entry, syscall.LOCK_SH)
	if err != nil {
		return nil, err
	}
	touch(entry)
	return func() {
		touch(entry)
		_ = file.Close() // it was only read
	}, nil
}

func touch(entry string) {
	_ = os.Chtimes(entry, time.Time{}, time.Now()) // or the entry goes a little early
}

// lock returns the entry, open and locked.
func lock(entry string, how int) (*os.File, error) {
	for {
		file, err := os.Open(entry)
		if err != nil {
			return nil, err
		}
		named, err := lockNamed(file, how)
		if named {
			return file, nil
		}
		_ = file.Close()
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return nil, err
		}
	}
}

// lockNamed locks a file, and reports whether its name still leads to it.
func lockNamed(file *os.File, how int) (bool, error) {
	if err := syscall.Flock(int(file.Fd()), how); err != nil {
		return false, err
	}
	locked, err := file.Stat()
	if err != nil {
		return false, err
	}
	named, err := os.Stat(file.Name())
	return err == nil && os.SameFile(locked, named), err
}

// Keep removes the least recently used entries of sets-v1, volumes-v1, packs-v1 and steps-v1 that
// nobody holds, whenever together they take more than limitBytes of disk, until ctx ends.
func Keep(ctx context.Context, cache string, limitBytes int64, log *slog.Logger) {
	var wasOver, wasFailing bool
	for {
		used, err := trim(cache, limitBytes)
		if err != nil && !wasFailing {
			log.Warn("cannot trim the cache", "error", err)
		} else if used > limitBytes && !wasOver {
			log.Warn("what is in use does not fit in the cache's limit",
				"used_mib", used>>20, "cache_mib", limitBytes>>20)
		}
		wasOver = used > limitBytes
		wasFailing = err != nil
		if cluster.Sleep(ctx, interval) != nil {
			return
		}
	}
}

type entry struct {
	path  string
	bytes int64
	used  time.Time
}

// trim returns how much the cache takes afterwards.
func trim(cache string, limitBytes int64) (total int64, err error) {
	entries, err := survey(cache)
	for _, e := range entries {
		total += e.bytes
	}
	slices.SortFunc(entries, func(a, b entry) int { return a.used.Compare(b.used) })
	removed := filepath.Join(cache, removedFolder)
	for _, e := range entries {
		expired := filepath.Base(filepath.Dir(e.path)) == StepsFolder && time.Since(e.used) > stepLifetime
		if total <= limitBytes && !expired {
			continue
		}
		switch failure := evict(e.path, removed); {
		case failure == nil, errors.Is(failure, fs.ErrNotExist):
			total -= e.bytes
		case !errors.Is(failure, syscall.EWOULDBLOCK):
			err = cmp.Or(err, failure)
		}
	}
	// This also finishes the work of a process that was killed.
	leftovers, _ := os.ReadDir(removed)
	for _, leftover := range leftovers {
		failure := os.RemoveAll(filepath.Join(removed, leftover.Name()))
		err = cmp.Or(err, failure)
	}
	return total, err
}

// evict moves an entry into the folder removed. It reports EWOULDBLOCK if the entry is in use.
func evict(path, removed string) error {
	file, err := lock(path, syscall.LOCK_EX|syscall.LOCK_NB)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if time.Since(info.ModTime()).Abs() < settling {
		return syscall.EWOULDBLOCK
	}
	if err := os.MkdirAll(removed, 0o700); err != nil {
		return err
	}
	return os.Rename(path, filepath.Join(removed, rand.Text()))
}

// survey returns the entries that it could find, even with an error.
func survey(cache string) (entries []entry, err error) {
	for _, folder := range folders {
		children, failure := os.ReadDir(filepath.Join(cache, folder))
		if !errors.Is(failure, fs.ErrNotExist) {
			err = cmp.Or(err, failure)
		}
		for _, child := range children {
			if info, gone := child.Info(); gone == nil && !strings.HasPrefix(child.Name(), ".") {
				path := filepath.Join(cache, folder, child.Name())
				entries = append(entries, entry{path, sparse.Allocated(path), info.ModTime()})
			}
		}
	}
	return entries, err
}
