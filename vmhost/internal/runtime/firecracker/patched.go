//go:build linux

package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// patchedMemory is the memory file of a machine that differs from its base.
// Firecracker maps one file, and uses it while loading, so the file must be
// whole beforehand. It does not change once filled.
type patchedMemory struct {
	file      *os.File
	size      int64
	reflinked bool // it began with the base's blocks rather than empty

	mu      sync.Mutex // held while the patch is written
	written []bool     // by page
}

// fill shares the base's blocks where the file system can. Elsewhere it copies
// those of the base's pages that are neither zero nor replaced by the patch.
func (p *patchedMemory) fill(ctx context.Context, from microvm.Snapshot) error {
	base, err := os.Open(from.Memory)
	if err != nil {
		return err
	}
	defer base.Close()
	p.reflinked = unix.IoctlFileClone(int(p.file.Fd()), int(base.Fd())) == nil
	if err := p.file.Truncate(p.size); err != nil {
		return err
	}
	// A jailed VMM reads it as another user.
	if err := p.file.Chmod(0o644); err != nil {
		return err
	}
	if err := from.Patch(ctx, p); err != nil || p.reflinked {
		return err
	}
	return sparse.Walk(base, func(offset int64, data []byte) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		end := offset + int64(len(data))
		if end > p.size {
			return errors.New("the base's memory is larger than the machine's")
		}
		unwritten := func(page int64) bool { return !p.written[page] }
		return microvm.EachRun(offset, end, unwritten, func(start, end int64) error {
			return sparse.Write(p.file, start, data[start-offset:end-offset])
		})
	})
}

// WriteAt takes pages of the patch. Zeros take no room.
func (p *patchedMemory) WriteAt(pages []byte, offset int64) (int, error) {
	length := int64(len(pages))
	if offset < 0 || offset > p.size-length || offset%microvm.PageSize != 0 || length%microvm.PageSize != 0 {
		return 0, fmt.Errorf("%d bytes at offset %d are not whole pages of the guest's memory", length, offset)
	}
	stale := p.reflinked
	p.mu.Lock()
	for page := offset / microvm.PageSize; page < (offset+length)/microvm.PageSize; page++ {
		stale = stale || p.written[page]
		p.written[page] = true
	}
	p.mu.Unlock()
	if stale && length > 0 {
		const punchHole = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
		if err := unix.Fallocate(int(p.file.Fd()), punchHole, offset, length); err != nil {
			return 0, err
		}
	}
	if err := sparse.Write(p.file, offset, pages); err != nil {
		return 0, err
	}
	return len(pages), nil
}
