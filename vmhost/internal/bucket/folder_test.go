package bucket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
)

// tree returns every path under root with its permissions.
func tree(t *testing.T, root string) (paths []string) {
	t.Helper()
	must(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		must(t, err)
		info, err := entry.Info()
		must(t, err)
		paths = append(paths, fmt.Sprintf("%s %o", path, info.Mode().Perm()))
		return nil
	}))
	return paths
}

func TestFolderIsPrivateAndKeepsNoLitter(t *testing.T) {
	root := filepath.Join(t.TempDir(), "new", "my bucket")
	b := open(t, "file://"+root)
	must(t, b.Put(t.Context(), "kept/object", nil))
	var writers sync.WaitGroup
	for i := range 4 {
		b, key := open(t, root), fmt.Sprintf("shared/folder/%d", i)
		writers.Go(func() {
			for range 20 {
				if err := b.Put(t.Context(), key, nil); err != nil {
					t.Error(err)
				}
				if err := b.Delete(t.Context(), key); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	if _, err := b.Swap(t.Context(), "lost/race", "stale", nil); !errors.Is(err, ErrConflict) {
		t.Errorf("got %v, want ErrConflict", err)
	}
	want := []string{". 700", tempFolder + " 700", lockFile + " 600", "kept 700", "kept/object 600"}
	if got := tree(t, root); !slices.Equal(got, want) {
		t.Errorf("the folder holds %q, want %q", got, want)
	}
}

func TestFolderSweepsOnlyAbandonedTempFiles(t *testing.T) {
	f, err := openFolder(t.Context(), t.TempDir())
	must(t, err)
	live, err := f.newTempFile(t.Context())
	must(t, err)
	defer live.Close()
	abandoned, err := f.newTempFile(t.Context())
	must(t, err)
	must(t, abandoned.Close())

	open(t, f.root)
	want := []string{". 700", filepath.Base(live.Name()) + " 600"}
	if got := tree(t, f.path(tempFolder)); !slices.Equal(got, want) {
		t.Errorf("the temporary files are %q, want %q", got, want)
	}
}

func TestFolderListsOnlyKeys(t *testing.T) {
	root := t.TempDir()
	b := open(t, root)
	must(t, b.Put(t.Context(), "a/b", nil))
	for _, name := range []string{".b.swp", "b (copy)"} {
		must(t, os.WriteFile(filepath.Join(root, "a", name), nil, 0o600))
	}
	wantList(t, b, "a/", "", 10, "a/b")
}

func TestFolderSwapsBetweenProcesses(t *testing.T) {
	const variable = "BERTH_TEST_COUNT_IN"
	if root := os.Getenv(variable); root != "" {
		must(t, count(t.Context(), open(t, root), 50))
		return
	}
	root := t.TempDir()
	b := open(t, root)
	must(t, b.Put(t.Context(), "counter", []byte("0")))
	var children sync.WaitGroup
	for range 3 {
		children.Go(func() {
			cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
			cmd.Env = append(os.Environ(), variable+"="+root)
			if output, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("%v: %s", err, output)
			}
		})
	}
	children.Wait()
	wantObject(t, b, "counter", []byte("150"))
}

func TestFolderGivesUpOnAStuckWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck, err := openFolder(t.Context(), t.TempDir())
		must(t, err)
		b := open(t, stuck.root)
		must(t, stuck.locked(context.Background(), func() error {
			wantError(t, b.Put(t.Context(), "a", nil), "another writer has held")
			return nil
		}))
		must(t, b.Put(t.Context(), "a", nil))
	})
}

func TestVanishedFolderIsNotAnEmptyOne(t *testing.T) {
	root := filepath.Join(t.TempDir(), "bucket")
	b := open(t, root)
	must(t, b.Put(t.Context(), "a/b", []byte("kept")))
	must(t, os.Rename(root, root+".away"))
	_, _, err := b.Get(t.Context(), "a/b")
	wantError(t, err, "folder is gone")
	_, err = b.List(t.Context(), "a/", "", 1)
	wantError(t, err, "folder is gone")
	wantError(t, Check(t.Context(), b), "make sure that it exists")

	must(t, os.Rename(root+".away", root))
	wantObject(t, b, "a/b", []byte("kept"))
}

func TestIndexOfALargeFolderFollowsEveryWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, err := openFolder(t.Context(), t.TempDir())
		must(t, err)
		must(t, os.Mkdir(f.path("a"), 0o700))
		for i := range indexFrom + 9 {
			must(t, os.WriteFile(f.path(fmt.Sprintf("a/k%04d", i)), nil, 0o600))
		}
		wantIndexed := func(want bool) {
			t.Helper()
			if _, got := f.indexes.page(f.path("a"), "", 1); got != want {
				t.Fatalf("the folder has an index: %t", got)
			}
		}
		wantList(t, f, "a/", "", 2, "a/k0000", "a/k0001")
		must(t, f.Put(t.Context(), "a/b", nil))
		must(t, f.Put(t.Context(), "a/b", nil))
		must(t, f.Delete(t.Context(), "a/k0000"))
		must(t, f.Delete(t.Context(), "a/c"))
		wantIndexed(true)
		wantList(t, f, "a/", "", 3, "a/b", "a/k0001", "a/k0002")
		wantList(t, f, "a/", "a/b", 1, "a/k0001")
		wantList(t, f, "a/", "a/k0263", 5, "a/k0264")

		other := open(t, f.root)
		must(t, other.Put(t.Context(), "a/c", nil))
		must(t, f.Put(t.Context(), "a/d", nil))
		wantList(t, f, "a/", "", 3, "a/b", "a/c", "a/d")
		wantList(t, other, "a/", "", 1, "a/b")
		must(t, other.Delete(t.Context(), "a/b"))
		wantList(t, f, "a/", "", 1, "a/c")
		wantIndexed(true)
		must(t, os.Remove(f.path("a/c")))
		wantList(t, f, "a/", "", 1, "a/d")
		must(t, f.Put(t.Context(), "a/b/deeper", nil))
		wantList(t, f, "a/", "", 2, "a/b/deeper", "a/d")
		wantIndexed(false)
	})
}
