package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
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
// While it builds or waits, it calls progress (which may be nil) with each step
// and at least every 15 seconds: one call at a time, and none after it returns.
func Default(ctx context.Context, cacheDir string, progress func(step string)) (Image, error) {
	image, err := cached(ctx, cacheDir, "default-"+Recipe(), progress, build)
	if err != nil {
		return Image{}, fmt.Errorf("build the default image: %w", err)
	}
	return image, nil
}

// A job is one run of a build.
type job struct {
	image Image        // an empty folder to fill
	lock  *os.File     // the installer inherits it, so no sweep starts while it lives
	log   string       // the path for the installer's output
	step  func(string) // names what is happening now
}

// cached returns cacheDir/name, which appears only when fill has succeeded and
// the files are on disk.
func cached(
	ctx context.Context, cacheDir, name string, progress func(string), fill func(context.Context, job) error,
) (Image, error) {
	cacheDir, err := filepath.Abs(cacheDir)
	if err != nil {
		return Image{}, err
	}
	image := Image{Dir: filepath.Join(cacheDir, name)}
	if image.check() == nil {
		return image, nil
	}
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
		if err := image.check(); err != nil {
			return Image{}, fmt.Errorf("the cached image is damaged (remove %s to build it again): %w",
				image.Dir, err)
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
		err = publish(building, image)
	}
	if err != nil {
		return Image{}, errors.Join(err, sweep(ctx, building.Dir))
	}
	return image, nil
}

func waitForLock(ctx context.Context, lock *os.File, step func(string)) error {
	for ctx.Err() == nil {
		err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return fmt.Errorf("lock %s: %w", lock.Name(), err)
		}
		step("waiting for another build of the image")
		select {
		case <-ctx.Done():
		case <-time.After(lockRetry):
		}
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

func publish(from, to Image) error {
	if err := from.check(); err != nil {
		return err
	}
	for _, name := range append(slices.Clone(Files), ".") {
		if err := syncPath(from.path(name)); err != nil {
			return err
		}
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
