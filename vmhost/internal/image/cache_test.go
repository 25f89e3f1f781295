package image

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

func fillWithJSON(_ context.Context, j job) error {
	for _, name := range Files {
		if err := os.WriteFile(j.image.path(name), []byte(`{"format": 1}`), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func cachedImage(ctx context.Context, cache string, fill func(context.Context, job) error) (Image, error) {
	return cached(ctx, filepath.Join(cache, "image"), Files, func(string) {}, fill)
}

func wantNames(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if !slices.Equal(got, want) {
		t.Errorf("%s holds %q, want %q", dir, got, want)
	}
}

func TestConcurrentCallersBuildOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := t.TempDir()
		builds := make(chan struct{}, 4)
		slow := func(ctx context.Context, j job) error {
			builds <- struct{}{}
			time.Sleep(time.Minute)
			return fillWithJSON(ctx, j)
		}
		var callers sync.WaitGroup
		for range cap(builds) {
			callers.Go(func() {
				if image, err := cachedImage(t.Context(), cache, slow); err != nil || image.check(Files) != nil {
					t.Errorf("got %v, %v", image, err)
				}
			})
		}
		synctest.Wait()
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := cachedImage(impatient, cache, slow); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a caller that gave up got %v", err)
		}
		callers.Wait()
		if len(builds) != 1 {
			t.Errorf("built %d times", len(builds))
		}
	})
}

func TestFailedBuildLeavesNothing(t *testing.T) {
	cache := t.TempDir()
	var scratch string
	_, err := cachedImage(t.Context(), cache, func(_ context.Context, j job) (err error) {
		scratch, err = makeScratch(j.image.Dir)
		return errors.Join(err, errors.New("no luck"))
	})
	wantError(t, err, "no luck")
	wantNames(t, cache, lockFile)
	if _, err := os.Stat(scratch); scratch == "" || !errors.Is(err, os.ErrNotExist) {
		t.Errorf("scratch %q: %v", scratch, err)
	}
}

func TestLeftoversOfAKilledBuildAreCleared(t *testing.T) {
	cache := t.TempDir()
	building := filepath.Join(cache, buildingDir)
	must(t, os.MkdirAll(filepath.Join(building, "half"), 0o755))
	scratch, err := makeScratch(building)
	must(t, err)

	image, err := cachedImage(t.Context(), cache, fillWithJSON)
	must(t, err)
	wantNames(t, cache, lockFile, "image")
	wantNames(t, image.Dir, slices.Sorted(slices.Values(Files))...)
	if _, err := os.Stat(scratch); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("scratch: %v", err)
	}
}

func TestSweepRemovesOnlyScratchFolders(t *testing.T) {
	building, other := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(filepath.Join(other, "kept"), nil, 0o600))
	must(t, os.Symlink(other, filepath.Join(building, scratchLink)))
	must(t, sweep(t.Context(), building))
	wantNames(t, other, "kept")
}

func TestDamagedImageIsNamedAndKept(t *testing.T) {
	cache := t.TempDir()
	image, err := cachedImage(t.Context(), cache, fillWithJSON)
	must(t, err)
	must(t, os.Truncate(image.Kernel(), 0))
	_, err = cachedImage(t.Context(), cache, fillWithJSON)
	wantError(t, err, image.Kernel()+" is empty")
	wantNames(t, cache, lockFile, "image")
}

func TestRecipeFollowsThePackagesAndTheSetUp(t *testing.T) {
	oldPackages, oldScript := packages, setupScript
	defer func() { packages, setupScript = oldPackages, oldScript }()
	first := Recipe()
	packages = packages[1:]
	second := Recipe()
	setupScript += "true\n"
	if third := Recipe(); first == second || second == third {
		t.Errorf("recipes %s, %s, %s", first, second, third)
	}
}

func TestLongStepsAreRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []string
		step, stop := reportSteps(func(s string) { got = append(got, s) })
		step("downloading")
		time.Sleep(15 * time.Second)
		step("downloading")
		time.Sleep(10 * time.Second)
		step("unpacking")
		stop()
		want := []string{"downloading", "downloading (10s)", "downloading (20s)", "unpacking"}
		if !slices.Equal(got, want) {
			t.Errorf("got %q", got)
		}
	})
}

// countedRoots makes roots that hold nothing of their own.
type countedRoots struct{ made int }

func (*countedRoots) RootFormat() string { return "counted" }

func (c *countedRoots) MakeRoot(context.Context, runtime.Files, string) error {
	c.made++
	return nil
}

func TestRootMadeAheadOfTimeIsReusedWithoutItsImage(t *testing.T) {
	cache := t.TempDir()
	built := Image{Dir: filepath.Join(cache, "default-"+Recipe())}
	must(t, os.Mkdir(built.Dir, 0o755))
	boot := Boot{kernel: fakeELF, modules: fakeELF, loadable: layerOf(t).Bytes()}
	must(t, treeOf(t).Save(t.Context(), built, boot, Info{}))
	var maker countedRoots
	first, err := DefaultRoot(t.Context(), cache, &maker, func(string) {})
	must(t, err)
	must(t, os.RemoveAll(built.Dir))
	cancelled, cancel := context.WithCancel(t.Context()) // so that no build can start
	cancel()
	again, err := DefaultRoot(cancelled, cache, &maker, func(string) {})
	if err != nil || again != first || maker.made != 1 {
		t.Errorf("got %v (%v) after making %d roots, want %v", again, err, maker.made, first)
	}
}
