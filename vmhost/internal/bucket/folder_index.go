package bucket

import (
	"context"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	// indexFrom is how many objects make a folder worth an index, and maxIndexes how many are kept.
	indexFrom  = 256
	maxIndexes = 64
	// indexLockTimeout is how long a listing waits for the lock that making an index takes.
	indexLockTimeout = 100 * time.Millisecond
)

// indexes keeps the sorted keys of large folders that hold only objects, so that a page need not read the folder.
//
// An indexed folder is given a modification time of the past, chosen at random. A change by anyone
// else replaces that, however soon it comes and however coarse the clock, and so voids the index.
type indexes struct {
	mu       sync.Mutex
	byFolder map[string]*index // by path
}

type index struct {
	stamp time.Time
	keys  []string
}

func (x *index) valid(folder string) bool {
	info, err := os.Stat(folder)
	return err == nil && info.ModTime().Equal(x.stamp)
}

func (x *index) restamp(folder string) {
	x.stamp = time.Now().Add(-time.Minute - rand.N(time.Minute))
	_ = os.Chtimes(folder, time.Time{}, x.stamp) // or the index is never valid
}

// page returns up to limit keys that follow after, if the folder has an index.
func (all *indexes) page(folder, after string, limit int) (keys []string, found bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	x := all.byFolder[folder]
	if x == nil || !x.valid(folder) {
		delete(all.byFolder, folder)
		return nil, false
	}
	from, exact := slices.BinarySearch(x.keys, after)
	if exact {
		from++
	}
	return slices.Clone(x.keys[from:][:min(limit, len(x.keys)-from)]), true
}

func worthIndexing(children []string) bool {
	return len(children) >= indexFrom && !slices.ContainsFunc(children, isFolder)
}

// index makes an index of dir, unless writers keep the lock for too long.
func (f *folder) index(ctx context.Context, dir string) error {
	ctx, cancel := context.WithTimeout(ctx, indexLockTimeout)
	defer cancel()
	return f.locked(ctx, func() (err error) {
		x := new(index)
		x.restamp(f.path(dir))
		if !x.valid(f.path(dir)) {
			return nil
		}
		x.keys, err = f.children(dir)
		if worthIndexing(x.keys) {
			f.indexes.add(f.path(dir), x)
		}
		return err
	})
}

func (all *indexes) add(folder string, x *index) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for other := range all.byFolder {
		if len(all.byFolder) < maxIndexes {
			break
		}
		delete(all.byFolder, other)
	}
	all.byFolder[folder] = x
}

// update runs a change that leaves key present in its folder, or not, and keeps that folder's index in step.
// The caller has the bucket's lock.
func (all *indexes) update(folder, key string, present bool, change func() error) error {
	all.mu.Lock()
	x := all.byFolder[folder]
	if x == nil || !x.valid(folder) {
		all.mu.Unlock()
		return change()
	}
	defer all.mu.Unlock()
	if err := change(); err != nil {
		return err
	}
	if at, found := slices.BinarySearch(x.keys, key); present && !found {
		x.keys = slices.Insert(x.keys, at, key)
	} else if found && !present {
		x.keys = slices.Delete(x.keys, at, at+1)
	}
	x.restamp(folder)
	return nil
}
