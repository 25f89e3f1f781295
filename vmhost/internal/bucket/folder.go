package bucket

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/zeebo/xxh3"
)

// No key can name these, since they start with '.'.
const (
	lockFile   = ".berth-lock"
	tempFolder = ".berth-drafts"
)

// folder keeps each object in the file that its key names. A file never
// changes once it has that name, so readers take no lock. Names change only
// under the folder's lock, and the slow parts of a write happen outside it.
type folder struct {
	root      string
	semaphore chan struct{} // full while a goroutine holds or awaits the lock file

	indexes indexes
}

func openFolder(ctx context.Context, root string) (*folder, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	f := &folder{root: root, semaphore: make(chan struct{}, 1), indexes: indexes{byFolder: map[string]*index{}}}
	if err := makeDurableFolder(f.path(tempFolder)); err != nil {
		return nil, err
	}
	return f, f.sweepTempFiles(ctx)
}

func (f *folder) path(key string) string { return filepath.Join(f.root, key) }

func (f *folder) Get(_ context.Context, key string) ([]byte, ETag, error) {
	file, err := os.Open(f.path(key))
	if absent(err) {
		if err := f.checkPresent(); err != nil {
			return nil, "", err
		}
		return nil, "", ErrNotFound
	}
	if err != nil {
		return nil, "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, "", err
	}
	if info.IsDir() {
		return nil, "", ErrNotFound
	}
	data, err := readObject(file, info.Size())
	if err != nil {
		return nil, "", err
	}
	return data, tagOf(data), nil
}

func (f *folder) Put(ctx context.Context, key string, data []byte) error {
	return f.write(ctx, key, data, func() error { return nil })
}

func (f *folder) Swap(ctx context.Context, key string, old ETag, data []byte) (ETag, error) {
	err := f.write(ctx, key, data, func() error {
		_, current, err := f.Get(ctx, key)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		if current != old {
			return ErrConflict
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	return tagOf(data), nil
}

// write stores an object if allowed, which runs under the lock, returns nil.
func (f *folder) write(ctx context.Context, key string, data []byte, allowed func() error) error {
	temp, err := f.newTempFile(ctx)
	if err != nil {
		return err
	}
	defer temp.Close()
	if err := f.commit(ctx, temp, key, data, allowed); err != nil {
		_ = os.Remove(temp.Name())
		return err
	}
	return f.syncParents(key)
}

// commit fills temp with data, and then renames it to key.
func (f *folder) commit(ctx context.Context, temp *os.File, key string, data []byte, allowed func() error) error {
	if _, err := temp.Write(data); err != nil {
		return err
	}
	if err := temp.Sync(); err != nil {
		return err
	}
	return f.locked(ctx, func() error {
		if err := allowed(); err != nil {
			return err
		}
		dir := f.path(path.Dir(key))
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		return f.indexes.update(dir, key, true, func() error { return os.Rename(temp.Name(), f.path(key)) })
	})
}

func (f *folder) Delete(ctx context.Context, key string) error {
	err := f.locked(ctx, func() error {
		unlink := func() error { return syscall.Unlink(f.path(key)) }
		err := f.indexes.update(f.path(path.Dir(key)), key, false, unlink)
		if err != nil && !absent(err) && !errors.Is(err, syscall.EISDIR) {
			return err
		}
		for dir := path.Dir(key); dir != "."; dir = path.Dir(dir) {
			if syscall.Rmdir(f.path(dir)) != nil {
				break // it still holds something
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return f.syncParents(key)
}

func (f *folder) List(ctx context.Context, prefix, after string, limit int) ([]string, error) {
	if page, found := f.indexes.page(f.path(prefix), after, limit); found {
		return page, ctx.Err()
	}
	names, err := f.children(prefix)
	if err != nil {
		return nil, err
	}
	if worthIndexing(names) {
		_ = f.index(ctx, prefix) // or the next listing tries again
	}
	var keys []string
	for _, name := range names {
		switch {
		case len(keys) == limit:
			return keys, ctx.Err()
		case isFolder(name) && (name > after || strings.HasPrefix(after, name)):
			below, err := f.List(ctx, name, after, limit-len(keys))
			if err != nil {
				return nil, err
			}
			keys = append(keys, below...)
		case name > after:
			keys = append(keys, name)
		}
	}
	return keys, ctx.Err()
}

func isFolder(name string) bool { return strings.HasSuffix(name, "/") }

// children returns, in byte order, the keys in dir and its folders, which end in '/'.
func (f *folder) children(dir string) ([]string, error) {
	entries, err := os.ReadDir(f.path(dir))
	if absent(err) {
		return nil, f.checkPresent()
	}
	if err != nil {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		switch name := dir + entry.Name(); {
		case checkKey(name) != nil:
		case entry.IsDir():
			names = append(names, name+"/")
		default:
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, nil
}

// checkPresent tells a bucket that was moved or unmounted from one that lacks an object.
func (f *folder) checkPresent() error {
	if _, err := os.Stat(f.path(tempFolder)); err != nil {
		return fmt.Errorf("the bucket's folder is gone: %w", err)
	}
	return nil
}

// syncParents makes key's name, or its absence, durable. It syncs every folder
// up to the root, because whoever made one may not have synced it yet.
func (f *folder) syncParents(key string) error {
	for dir := key; dir != "."; {
		dir = path.Dir(dir)
		if err := syncFolder(f.path(dir)); err != nil && (dir == "." || !absent(err)) {
			return err
		}
	}
	return nil
}

func makeDurableFolder(dir string) error {
	err := os.Mkdir(dir, 0o700)
	if errors.Is(err, fs.ErrNotExist) {
		if err := makeDurableFolder(filepath.Dir(dir)); err != nil {
			return err
		}
		err = os.Mkdir(dir, 0o700)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncFolder(filepath.Dir(dir))
}

func syncFolder(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// tagOf gives small objects, whose tags fence writes, a hash that nobody can
// collide, and large ones a hash that does not slow their reading.
func tagOf(data []byte) ETag {
	if len(data) > 1<<20 {
		return ETag(fmt.Sprintf("%x", xxh3.Hash128(data).Bytes()))
	}
	return ETag(fmt.Sprintf("%x", sha256.Sum256(data)))
}
