//go:build linux

package template

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	diskFile  = "disk"
	stateFile = "state"
	setName   = "bases/small"
	diskSize  = 10<<30 + 1
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newBucket(t *testing.T) bucket.Bucket {
	folder, err := bucket.Open(t.Context(), t.TempDir())
	must(t, err)
	return folder
}

func openSetStore(t *testing.T, b bucket.Bucket, cache string) *setStore {
	store, err := snapshot.Open(t.Context(), b, []byte("a master key for these tests only"))
	must(t, err)
	s := NewLibrary(t.Context(), b, store, cache, "", slog.New(slog.DiscardHandler)).sets
	t.Cleanup(s.wait)
	return s
}

// building writes an empty file, and a large sparse one that ends in mark.
func building(mark string) func(context.Context, string) error {
	return func(_ context.Context, dir string) error {
		disk, err := os.Create(filepath.Join(dir, diskFile))
		if err != nil {
			return err
		}
		_, err = disk.WriteAt([]byte(mark), diskSize-int64(len(mark)))
		return errors.Join(err, disk.Close(), os.WriteFile(filepath.Join(dir, stateFile), nil, 0o600))
	}
}

func notBuilding(context.Context, string) error { return errors.New("the set was built again") }

func find(t *testing.T, s *setStore, build func(context.Context, string) error) stored.Set {
	t.Helper()
	set, err := s.find(t.Context(), setName, build)
	must(t, err)
	return set
}

// wantFiles fetches a set, and checks that it is what building(mark) wrote, holes included.
func wantFiles(t *testing.T, s *setStore, set stored.Set, mark string) {
	t.Helper()
	dir, release, err := s.fetch(t.Context(), "acme", set)
	must(t, err)
	defer release()
	_, err = os.Stat(filepath.Join(dir, stateFile))
	must(t, err)
	disk, err := os.Open(filepath.Join(dir, diskFile))
	must(t, err)
	defer disk.Close()
	info, err := disk.Stat()
	must(t, err)
	got := make([]byte, len(mark))
	_, err = disk.ReadAt(got, diskSize-int64(len(mark)))
	must(t, err)
	used := info.Sys().(*syscall.Stat_t).Blocks * 512
	if string(got) != mark || info.Size() != diskSize || used > 1<<20 {
		t.Errorf("the disk has %d bytes, takes up %d and ends in %q, want %q", info.Size(), used, got, mark)
	}
}

func storedKeys(t *testing.T, b bucket.Bucket, folder string) []string {
	keys, err := b.List(t.Context(), sharedPrefix+folder, "", 100)
	must(t, err)
	return keys
}

func TestSecondHostDownloadsTheSameSparseFiles(t *testing.T) {
	b := newBucket(t)
	set := find(t, openSetStore(t, b, t.TempDir()), building("first"))
	second := openSetStore(t, b, t.TempDir())
	if got := find(t, second, notBuilding); got != set {
		t.Errorf("got %v, want %v", got, set)
	}
	wantFiles(t, second, set, "first")
}

func TestFirstPublisherWins(t *testing.T) {
	b := newBucket(t)
	winner, loser := openSetStore(t, b, t.TempDir()), openSetStore(t, b, t.TempDir())
	var won stored.Set
	got := find(t, loser, func(ctx context.Context, dir string) (err error) {
		won, err = winner.find(ctx, setName, building("winner"))
		return errors.Join(err, building("loser")(ctx, dir))
	})
	if got != won {
		t.Errorf("the loser uses %v, and the winner %v", got, won)
	}
	wantFiles(t, loser, got, "winner")
	if keys := storedKeys(t, b, ""); len(keys) != 3 {
		t.Errorf("the bucket holds %v, want one pointer, manifest and pack", keys)
	}
}

func TestDamagedCacheIsNotPublished(t *testing.T) {
	cache, b := t.TempDir(), newBucket(t)
	first := openSetStore(t, newBucket(t), cache)
	dir := first.folder(find(t, first, building("whole")).Digest)
	must(t, building("rotten")(t.Context(), dir))
	_, err := openSetStore(t, b, cache).find(t.Context(), setName, notBuilding)
	if err == nil || !strings.Contains(err.Error(), dir) {
		t.Errorf("got %v, want an error that names %s", err, dir)
	}
	if keys := storedKeys(t, b, ""); len(keys) > 0 {
		t.Errorf("the bucket holds %v", keys)
	}
}

func TestNewBucketIsFilledFromTheCache(t *testing.T) {
	cache, b := t.TempDir(), newBucket(t)
	find(t, openSetStore(t, newBucket(t), cache), building("cached"))
	set := find(t, openSetStore(t, b, cache), notBuilding)
	wantFiles(t, openSetStore(t, b, t.TempDir()), set, "cached")
}

func TestEmptiedCacheIsFilledAgain(t *testing.T) {
	s := openSetStore(t, newBucket(t), t.TempDir())
	set := find(t, s, building("mark"))
	must(t, os.RemoveAll(s.cache))
	wantFiles(t, s, set, "mark")
}

func TestDamagedCacheIsRepaired(t *testing.T) {
	s := openSetStore(t, newBucket(t), t.TempDir())
	set := find(t, s, building("sound"))
	dir := s.folder(set.Digest)
	// rot changes bytes as a failing disk does, and lets the last check grow old.
	rot := func() error {
		before, err := os.Stat(filepath.Join(dir, diskFile))
		must(t, err)
		disk, err := os.OpenFile(filepath.Join(dir, diskFile), os.O_WRONLY, 0)
		must(t, err)
		_, err = disk.WriteAt([]byte("x"), diskSize-1)
		return errors.Join(err, disk.Close(), os.Chtimes(disk.Name(), time.Time{}, before.ModTime()),
			os.Chtimes(s.checkFile(set.Digest), time.Time{}, time.Now().Add(-2*checkLifetime)))
	}
	for _, damage := range []func() error{
		func() error { return os.Truncate(filepath.Join(dir, diskFile), 10) },
		func() error { return os.Remove(filepath.Join(dir, stateFile)) },
		func() error { return os.Mkdir(filepath.Join(dir, "stray"), 0o700) },
		rot,
	} {
		must(t, damage())
		wantFiles(t, s, set, "sound")
		if digest, err := digestFolder(dir, nil); err != nil || digest != set.Digest {
			t.Fatalf("the folder now has the digest %s (%v)", digest, err)
		}
	}
}

func TestFailedBuildLeavesNothingAndIsTriedAgain(t *testing.T) {
	s := openSetStore(t, newBucket(t), t.TempDir())
	_, err := s.find(t.Context(), setName, func(ctx context.Context, dir string) error {
		return errors.Join(building("half")(ctx, dir), syscall.ENOSPC)
	})
	files, _ := filepath.Glob(filepath.Join(s.cache, "*", "*"))
	if keys := storedKeys(t, s.bucket, ""); !errors.Is(err, syscall.ENOSPC) || len(files)+len(keys) > 0 {
		t.Errorf("got %v, leaving %v and %v", err, files, keys)
	}
	wantFiles(t, s, find(t, s, building("whole")), "whole")
}

func TestBuildOutlivesTheCallerWhoAskedForIt(t *testing.T) {
	s := openSetStore(t, newBucket(t), t.TempDir())
	caller, leave := context.WithCancel(t.Context())
	left := make(chan struct{})
	_, err := s.find(caller, setName, func(ctx context.Context, dir string) error {
		leave()
		<-left
		return errors.Join(ctx.Err(), building("once")(ctx, dir))
	})
	close(left)
	if !errors.Is(err, context.Canceled) {
		t.Errorf("the caller got %v", err)
	}
	wantFiles(t, s, find(t, s, notBuilding), "once")
}

func TestDamagedSetIsRefusedAndNotCached(t *testing.T) {
	b := newBucket(t)
	set := find(t, openSetStore(t, b, t.TempDir()), building("mark"))
	refused := func(set stored.Set, name string) {
		t.Helper()
		s := openSetStore(t, b, t.TempDir())
		for range 2 {
			_, _, err := s.fetch(t.Context(), "", set)
			if !errors.Is(err, protocol.ErrSnapshotDamaged) || !strings.Contains(err.Error(), name) {
				t.Errorf("got %v, want damage to %s", err, name)
			}
		}
	}
	refused(stored.Set{Digest: strings.Repeat("0", 64), Manifest: set.Manifest}, string(set.Manifest))
	pack := storedKeys(t, b, "packs/")[0]
	must(t, b.Delete(t.Context(), pack))
	refused(set, pack)
}

func TestDamagedPointerIsRefusedRatherThanReplaced(t *testing.T) {
	s := openSetStore(t, newBucket(t), t.TempDir())
	for _, content := range []string{"garbage", `{"version":2,"digest":"abc"}`, `{"version":1,"digest":"../../etc"}`} {
		must(t, s.bucket.Put(t.Context(), sharedPrefix+setName, []byte(content)))
		if _, err := s.find(t.Context(), setName, notBuilding); !errors.Is(err, protocol.ErrSnapshotDamaged) {
			t.Errorf("%s: %v", content, err)
		}
	}
}

func TestDigestIgnoresHolesAndNothingElse(t *testing.T) {
	digest := func(name string, size int64, offset int64, data string) string {
		dir := t.TempDir()
		file, err := os.Create(filepath.Join(dir, name))
		must(t, err)
		_, err = file.WriteAt([]byte(data), offset)
		must(t, errors.Join(err, file.Truncate(size), file.Close()))
		sum, err := digestFolder(dir, nil)
		must(t, err)
		return sum
	}
	want := digest("a", 1<<20, 8192, "x")
	if digest("a", 1<<20, 0, strings.Repeat("\x00", 8192)+"x") != want {
		t.Error("written zeros differ from a hole")
	}
	for change, got := range map[string]string{
		"name": digest("b", 1<<20, 8192, "x"), "size": digest("a", 2<<20, 8192, "x"),
		"place": digest("a", 1<<20, 4096, "x"), "byte": digest("a", 1<<20, 8192, "y"),
	} {
		if got == want {
			t.Errorf("another %s gives the same digest", change)
		}
	}
}
