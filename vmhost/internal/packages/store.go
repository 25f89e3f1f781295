package packages

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

const (
	entriesFolder = "entries-v1"
	draftsFolder  = "drafts"
	suitesFolder  = "suites-v1"
)

const (
	// abandoned is the age of a draft whose writer must have died, since no download stalls for so long.
	abandoned = time.Hour
	// leastBytes is what an entry is taken to cost at least.
	leastBytes = 4096
)

// A store is a folder of entries, which any number of processes may share: an entry appears whole, by
// a rename, and one that is removed stays readable for whoever has it open.
type store struct {
	dir   string
	limit int64
	log   *slog.Logger

	ctx     context.Context
	cancel  context.CancelFunc
	writers sync.WaitGroup

	mu        sync.Mutex
	downloads map[string]*download // under way, by key

	trimming sync.Mutex
	// room is how much may be added before the folder is measured again.
	room int64
}

func newStore(dir string, limit int64, log *slog.Logger) *store {
	s := &store{dir: dir, limit: limit, log: log, downloads: map[string]*download{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

func (s *store) close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.writers.Wait()
}

// keyOf returns a file name that stands for the parts.
func keyOf(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

func (s *store) path(key string) string { return filepath.Join(s.dir, entriesFolder, key) }

// forever is the age up to which an entry that cannot change is good.
const forever = time.Duration(1<<63 - 1)

// open returns an entry that is younger than maxAge, or nil.
func (s *store) open(key string, maxAge time.Duration) *download {
	file, err := os.Open(s.path(key))
	if err != nil {
		return nil
	}
	info, err := file.Stat()
	if err != nil || time.Since(info.ModTime()).Abs() > maxAge {
		file.Close()
		return nil
	}
	state := progress{written: info.Size(), done: true}
	return &download{store: s, file: file, cached: true, holders: 1, cancel: func() {}, state: state}
}

// A filler writes the content of a download.
type filler func(context.Context, *download) error

// getWhole is get for an entry that cannot change, and waits until it is whole.
func (s *store) getWhole(ctx context.Context, key string, fill filler) (*download, error) {
	d, err := s.get(key, forever, fill)
	if err != nil {
		return nil, err
	}
	return d, d.wait(ctx)
}

// get returns the entry if it is younger than maxAge, or else its download, which fill makes unless one
// is under way. The caller releases it.
func (s *store) get(key string, maxAge time.Duration, fill filler) (*download, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d := s.open(key, maxAge); d != nil {
		if maxAge == forever {
			_ = os.Chtimes(s.path(key), time.Time{}, time.Now()) // at worst it is evicted early
		}
		return d, nil
	}
	if d := s.downloads[key]; d != nil {
		d.holders++
		return d, nil
	}
	if s.ctx.Err() != nil {
		return nil, failed("the host is shutting down")
	}
	file, err := s.newDraft()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(s.ctx)
	state := progress{changed: make(chan struct{})}
	d := &download{store: s, key: key, file: file, holders: 1, cancel: cancel, state: state}
	s.downloads[key] = d
	s.writers.Go(func() {
		err := fill(ctx, d)
		if err == nil {
			err = s.keep(d)
		}
		if err != nil {
			_ = os.Remove(file.Name()) // or a later trim does
		}
		d.update(func(p *progress) {
			p.done, p.err = true, err
			d.cleanUp()
		})
	})
	return d, nil
}

func (s *store) newDraft() (*os.File, error) {
	// The folders are made each time, since people empty caches under running programs.
	for _, folder := range []string{entriesFolder, draftsFolder} {
		if err := os.MkdirAll(filepath.Join(s.dir, folder), 0o700); err != nil {
			return nil, err
		}
	}
	return os.CreateTemp(filepath.Join(s.dir, draftsFolder), "")
}

// keep makes an entry of a draft.
func (s *store) keep(d *download) error {
	if err := d.file.Sync(); err != nil {
		return err
	}
	if err := os.Rename(d.file.Name(), s.path(d.key)); err != nil {
		return err
	}
	s.trimming.Lock()
	defer s.trimming.Unlock()
	s.room -= max(d.progress().written, leastBytes)
	if s.room < 0 {
		if err := s.trim(); err != nil {
			s.log.Warn("cannot trim the package cache", "error", err)
		}
	}
	return nil
}

// trim removes abandoned drafts, and the least recently used entries until a tenth of the limit is free.
func (s *store) trim() error {
	s.room = s.limit / 10
	drafts, err := listFiles(filepath.Join(s.dir, draftsFolder))
	for _, draft := range drafts {
		if time.Since(draft.ModTime()) > abandoned {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir, draftsFolder, draft.Name())))
		}
	}
	entries, listErr := listFiles(filepath.Join(s.dir, entriesFolder))
	var total int64
	for _, entry := range entries {
		total += max(entry.Size(), leastBytes)
		if total > s.limit-s.room {
			err = errors.Join(err, os.RemoveAll(s.path(entry.Name())))
		}
	}
	return errors.Join(err, listErr)
}

// listFiles returns the newest first, and leaves out those that another process removes meanwhile.
func listFiles(dir string) (files []fs.FileInfo, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	return files, err
}
