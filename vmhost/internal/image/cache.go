package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

const (
	lockFile    = "build.lock"
	buildingDir = "building"  // belongs to whoever holds lockFile
	logFile     = "build.log" // of the latest build
	lockRetry   = 200 * time.Millisecond
)

// Default returns the default template's image from cacheDir, and builds it
// first if it is not there. Concurrent callers, in any process, build it once.
//
// While it builds or waits, it calls progress with each step and at least
// every 15 seconds: one call at a time, and none after it returns.
func Default(ctx context.Context, cacheDir string, progress func(step string)) (Image, error) {
	image, err := cached(ctx, filepath.Join(cacheDir, "default-"+Recipe()), Files, progress, build)
	if err != nil {
		return Image{}, fmt.Errorf("build the default image: %w", err)
	}
	return image, nil
}

// DefaultRoot is [Default] for a runtime's root of that image. Once the root is there, it needs the image no more.
func DefaultRoot(ctx context.Context, cacheDir string, maker runtime.RootMaker, progress func(string)) (Image, error) {
	root := Image{Dir: filepath.Join(cacheDir, "default-"+Recipe()+"-"+maker.RootFormat())}
	needed := []string{InfoFile}
	if maker.RootFormat() == Ext4Format {
		needed = append(needed, RootFile, KernelFile, ModulesFile, LoadableFile)
	}
	if root.check(needed) == nil {
		return root, nil
	}
	files, err := Default(ctx, cacheDir, progress)
	if err != nil {
		return Image{}, err
	}
	return cached(ctx, root.Dir, needed, progress, func(ctx context.Context, j job) error {
		j.step("writing the root disk")
		return files.MakeRoot(ctx, maker, j.image.Dir)
	})
}

// A job is one run of a build.
type job struct {
	image Image        // an empty folder to fill
	lock  *os.File     // the installer inherits it, so no sweep starts while it lives
	log   string       // the path for the installer's output
	step  func(string) // names what is happening now
}

// cached returns the folder dir, which appears only when fill has written the needed files and all are on disk.
func cached(
	ctx context.Context, dir string, needed []string, progress func(string), fill func(context.Context, job) error,
) (Image, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return Image{}, err
	}
	image := Image{Dir: dir}
	if image.check(needed) == nil {
		return image, nil
	}
	cacheDir := filepath.Dir(dir)
	if err := os.MkdirAll(cacheDir, 0o700); err != nil {
		return Image{}, err
	}
	step, stop := reportSteps(progress)
	defer stop()

	lock, err := os.OpenFile(filepath.Join(cacheDir, lockFile), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return Image{}, err
	}
	defer lock.Close()
	if err := waitForLock(ctx, lock, step); err != nil {
		return Image{}, err
	}
	defer unix.Flock(int(lock.Fd()), unix.LOCK_UN) //nolint:errcheck // closing unlocks too, unless a child lingers

	if _, err := os.Stat(image.Dir); !errors.Is(err, fs.ErrNotExist) {
		if err := image.check(needed); err != nil {
			return Image{}, fmt.Errorf("the cached image is damaged (remove %s to build it again): %w", dir, err)
		}
		return image, nil
	}

	building := Image{Dir: filepath.Join(cacheDir, buildingDir)}
	if err := sweep(ctx, building.Dir); err != nil {
		return Image{}, fmt.Errorf("clear an earlier build: %w", err)
	}
	if err := os.Mkdir(building.Dir, 0o755); err != nil {
		return Image{}, err
	}
	err = fill(ctx, job{image: building, lock: lock, log: filepath.Join(cacheDir, logFile), step: step})
	if err == nil {
		err = publish(building, image, needed)
	}
	if err != nil {
		return Image{}, errors.Join(err, sweep(ctx, building.Dir))
	}
	return image, nil
}

func waitForLock(ctx context.Context, lock *os.File, step func(string)) error {
	for ctx.Err() == nil {
		err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return os.NewSyscallError("lock "+lock.Name(), err)
		}
		step("waiting for another build of the image")
		_ = cluster.Sleep(ctx, lockRetry) // the loop's condition has its error
	}
	return ctx.Err()
}

// sweep removes all that a build in dir has left, even once ctx has ended.
func sweep(ctx context.Context, dir string) error {
	if err := removeScratch(ctx, dir); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

func publish(from, to Image, needed []string) error {
	if err := from.check(needed); err != nil {
		return err
	}
	err := filepath.WalkDir(from.Dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return syncPath(path)
	})
	if err != nil {
		return err
	}
	if err := os.Rename(from.Dir, to.Dir); err != nil {
		return err
	}
	return syncPath(filepath.Dir(to.Dir))
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

const reminderInterval = 10 * time.Second

// reportSteps passes each new step to progress, and repeats a long one with its
// age. Only its own goroutine calls progress; stop waits for it.
func reportSteps(progress func(string)) (step func(string), stop func()) {
	steps, done := make(chan string), make(chan struct{})
	go func() {
		defer close(done)
		var current string
		var since time.Time
		var reminder <-chan time.Time
		for {
			select {
			case next, ok := <-steps:
				if !ok {
					return
				}
				if next == current {
					continue
				}
				current, since = next, time.Now()
				progress(current)
			case <-reminder:
				progress(fmt.Sprintf("%s (%s)", current, time.Since(since).Round(time.Second)))
			}
			reminder = time.After(reminderInterval)
		}
	}()
	stop = func() {
		close(steps)
		<-done
	}
	return func(name string) { steps <- name }, stop
}
