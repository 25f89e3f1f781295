package bucket

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/berth-sh/berth/protocol/cluster"
)

const lockTimeout = 10 * time.Second

var errLockHeld = fmt.Errorf("another writer has held %s for %v", lockFile, lockTimeout)

// locked runs change while no other goroutine or process changes a name in the folder.
func (f *folder) locked(ctx context.Context, change func() error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, lockTimeout, errLockHeld)
	defer cancel()
	select {
	case f.semaphore <- struct{}{}:
		defer func() { <-f.semaphore }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	file, err := os.OpenFile(f.path(lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	// A blocking flock could not be cancelled.
	for err = tryLock(file); errors.Is(err, syscall.EWOULDBLOCK); err = tryLock(file) {
		if err := cluster.Sleep(ctx, time.Millisecond); err != nil {
			return err
		}
	}
	if err != nil {
		return err
	}
	// Closing is not enough while a child that is being started shares the descriptor.
	defer func() { _ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN) }()
	return change()
}

func tryLock(file *os.File) error {
	return os.NewSyscallError("flock", syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB))
}

// newTempFile returns an empty file that sweepTempFiles spares for as long as it is open.
func (f *folder) newTempFile(ctx context.Context) (temp *os.File, err error) {
	err = f.locked(ctx, func() error {
		temp, err = os.CreateTemp(f.path(tempFolder), "")
		if err != nil {
			return err
		}
		if err := tryLock(temp); err != nil {
			temp.Close()
			_ = os.Remove(temp.Name()) // or the next sweep does
			return err
		}
		return nil
	})
	return temp, err
}

// sweepTempFiles removes the temporary files whose writers died.
func (f *folder) sweepTempFiles(ctx context.Context) error {
	return f.locked(ctx, func() error {
		entries, err := os.ReadDir(f.path(tempFolder))
		if err != nil {
			return err
		}
		for _, entry := range entries {
			// A file that cannot be removed costs only space, until the next sweep.
			temp, err := os.OpenFile(filepath.Join(f.root, tempFolder, entry.Name()), os.O_RDWR, 0)
			if err != nil {
				continue
			}
			if tryLock(temp) == nil {
				_ = os.Remove(temp.Name())
			}
			temp.Close()
		}
		return nil
	})
}
