//go:build linux

package microvm

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/berth-sh/berth/vmhost/internal/mirror"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// checkpointFolder, in a machine's folder, has a mirror of each writable drive from the first checkpoint on, and
// the memory of the one that is being stored.
const checkpointFolder = "checkpoint"

func (i *Instance) inCheckpoint(path string) string {
	return filepath.Join(i.spec.Dir, checkpointFolder, filepath.Base(path))
}

// PrepareCheckpoint implements [runtime.Instance].
func (i *Instance) PrepareCheckpoint(ctx context.Context) error {
	if i.mirrors == nil {
		if err := os.MkdirAll(filepath.Join(i.spec.Dir, checkpointFolder), 0o700); err != nil {
			return err
		}
		for _, drive := range writableDrives(i.spec) {
			i.mirrors = append(i.mirrors, mirror.New(drive, i.inCheckpoint(drive)))
		}
	}
	for _, m := range i.mirrors {
		if err := m.Update(ctx); err != nil {
			return fmt.Errorf("copy a drive: %w", err)
		}
	}
	return nil
}

// Checkpoint implements [runtime.Instance].
func (i *Instance) Checkpoint(ctx context.Context) (_ runtime.Checkpoint, err error) {
	c := &checkpoint{of: i}
	if err := os.MkdirAll(c.MountsDir(), 0o700); err != nil {
		return nil, err
	}
	if c.memory, err = os.CreateTemp(c.MountsDir(), "memory-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			c.Discard()
		}
	}()
	if err := c.memory.Truncate(int64(i.spec.Shape.MemoryMiB) << 20); err != nil {
		return nil, err
	}
	c.state, err = i.Capture(ctx, func(offset int64, pages []byte) error {
		c.runs = append(c.runs, run{offset, len(pages)})
		return sparse.Write(c.memory, offset, pages)
	})
	if err != nil {
		return nil, fmt.Errorf("copy memory: %w", err)
	}
	if err := i.PrepareCheckpoint(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

// checkpoint is a [runtime.Checkpoint].
type checkpoint struct {
	of     *Instance
	state  []byte
	memory *os.File
	runs   []run // of memory, that may differ from the base
}

type run struct {
	offset int64
	length int
}

func (c *checkpoint) MountsDir() string { return filepath.Join(c.of.spec.Dir, checkpointFolder) }

func (c *checkpoint) Save(ctx context.Context, to runtime.PartWriter) error {
	return c.of.save(c.of.inCheckpoint(DiskPart), to, func(changed runtime.WriteFunc) ([]byte, error) {
		var buffer []byte
		for _, r := range c.runs {
			if len(buffer) < r.length {
				buffer = make([]byte, r.length)
			}
			if _, err := c.memory.ReadAt(buffer[:r.length], r.offset); err != nil {
				return nil, err
			}
			if err := changed(r.offset, buffer[:r.length]); err != nil {
				return nil, err
			}
		}
		return c.state, context.Cause(ctx)
	})
}

func (c *checkpoint) Discard() {
	_ = c.memory.Close()
	_ = os.Remove(c.memory.Name()) // or it goes with the machine's folder
}

// Room implements [runtime.Instance].
func (i *Instance) Room() (room runtime.Room) {
	for _, drive := range writableDrives(i.spec) {
		room.Files += sparse.Allocated(drive)
	}
	room.Copies = sparse.Allocated(filepath.Join(i.spec.Dir, checkpointFolder))
	return room
}

func writableDrives(spec runtime.Spec) []string {
	drives := []string{filepath.Join(spec.Dir, DiskPart)}
	for _, m := range spec.Mounts {
		if !m.ReadOnly {
			drives = append(drives, m.Path)
		}
	}
	return drives
}
