package bucket

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const lockTimeout = 10 * time.Second

var errLockHeld = fmt.Errorf("another writer has held %s for %v", lockFile, lockTimeout)

// locked runs change while no other goroutine or process changes a name in the folder.
func (f *folder) locked(ctx context.Context, change func() error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, lockTimeout, errLockHeld)
	defer cancel()
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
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
		select {
		case <-time.After(time.Millisecond):
		case <-ctx.Done():
			return context.Cause(ctx)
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

// newDraft returns an empty file that sweepDrafts spares for as long as it is open.
func (f *folder) newDraft(ctx context.Context) (draft *os.File, err error) {
	err = f.locked(ctx, func() error {
		if draft, err = os.CreateTemp(f.path(draftsFolder), ""); err != nil {
			return err
		}
		if err := tryLock(draft); err != nil {
			return errors.Join(err, draft.Close(), os.Remove(draft.Name()))
		}
		return nil
	})
	return draft, err
}

// sweepDrafts removes the drafts whose writers died.
func (f *folder) sweepDrafts(ctx context.Context) error {
	return f.locked(ctx, func() error {
		entries, err := os.ReadDir(f.path(draftsFolder))
		if err != nil {
			return err
		}
		for _, entry := range entries {
			// A draft that cannot be removed costs only space, until the next sweep.
			draft, err := os.OpenFile(filepath.Join(f.root, draftsFolder, entry.Name()), os.O_RDWR, 0)
			if err != nil {
				continue
			}
			if tryLock(draft) == nil {
				_ = os.Remove(draft.Name())
			}
			draft.Close()
		}
		return nil
	})
}
