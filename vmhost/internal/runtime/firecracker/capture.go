//go:build linux

package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

func (m *Machine) Capture(ctx context.Context, changed func(offset int64, pages []byte) error) ([]byte, error) {
	if m.phase != saved {
		if err := m.save(ctx); err != nil {
			return nil, err
		}
	}
	state, err := io.ReadAll(io.NewSectionReader(m.state, 0, microvm.MaxStateBytes+1))
	if err != nil {
		return nil, err
	}
	if len(state) > microvm.MaxStateBytes {
		return nil, fmt.Errorf("the device state is larger than %d MiB", microvm.MaxStateBytes>>20)
	}
	return state, m.walkChanged(func(offset int64, pages []byte) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return changed(offset, pages)
	})
}

// save has Firecracker write the device state, and add the pages dirtied since the last save to the earlier ones.
func (m *Machine) save(ctx context.Context) error {
	err := m.api.call(ctx, "take a snapshot", snapshotTimeout, func(ctx context.Context) error {
		diff := &models.SnapshotCreateParams{
			SnapshotType: models.SnapshotCreateParamsSnapshotTypeDiff,
			SnapshotPath: new(stateName), MemFilePath: new(dirtyName),
		}
		return outcome(m.api.Operations.CreateSnapshot(&operations.CreateSnapshotParams{Context: ctx, Body: diff}))
	})
	if err == nil {
		m.phase = saved
	}
	return err
}

// walkChanged visits the dirty pages and, in the gaps between them, the patched ones.
func (m *Machine) walkChanged(visit func(offset int64, pages []byte) error) error {
	size := int64(m.spec.MemoryMiB) << 20
	wrongSize := fmt.Errorf("the snapshot's memory is not %d MiB long", m.spec.MemoryMiB)
	if info, err := m.dirty.Stat(); err != nil || info.Size() != size {
		return errors.Join(wrongSize, err)
	}
	buffer := make([]byte, microvm.MaxRunBytes)
	patched := func(page int64) bool { return m.patched != nil && m.patched.written[page] }
	visitPatched := func(start, end int64) error {
		return microvm.EachRun(start, end, patched, func(start, end int64) error {
			if _, err := m.patched.file.ReadAt(buffer[:end-start], start); err != nil {
				return err
			}
			return visit(start, buffer[:end-start])
		})
	}
	var done int64
	err := sparse.Walk(m.dirty, func(offset int64, pages []byte) error {
		gap := done
		done = offset + int64(len(pages))
		if done > size {
			return wrongSize
		}
		if err := visitPatched(gap, offset); err != nil {
			return err
		}
		return visit(offset, pages)
	})
	if err != nil {
		return err
	}
	return visitPatched(done, size)
}

// checkFileSystem runs checkHoles once for each file system.
func (d *Driver) checkFileSystem(dir string) error {
	var stat unix.Stat_t
	if err := unix.Stat(dir, &stat); err != nil {
		return &os.PathError{Op: "stat", Path: dir, Err: err}
	}
	if _, fit := d.fitDevices.Load(stat.Dev); fit {
		return nil
	}
	if err := checkHoles(dir); err != nil {
		return err
	}
	d.fitDevices.Store(stat.Dev, true)
	return nil
}

// checkHoles refuses a file system that would corrupt snapshots. In
// Firecracker's, a hole means "unchanged" and zeros mean "zeroed", page by page.
func checkHoles(dir string) error {
	const at = 3 * microvm.PageSize
	probe, err := os.CreateTemp(dir, "holes-")
	if err != nil {
		return err
	}
	defer os.Remove(probe.Name())
	defer probe.Close()
	if err := probe.Truncate(4 << 20); err != nil {
		return err
	}
	if err := outcome(probe.WriteAt(make([]byte, microvm.PageSize), at)); err != nil {
		return err
	}
	if err := probe.Sync(); err != nil {
		return err
	}
	data, dataErr := probe.Seek(0, unix.SEEK_DATA)
	hole, holeErr := probe.Seek(at, unix.SEEK_HOLE)
	if dataErr != nil || holeErr != nil || data != at || hole != at+microvm.PageSize {
		return fmt.Errorf("the file system of %s does not tell holes from zeros page by page, "+
			"as Firecracker's snapshots need: keep the data on ext4 or XFS", dir)
	}
	return nil
}
