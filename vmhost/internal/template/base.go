//go:build linux

package template

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/machine"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// The files of a base, and of a snapshot that differs from one.
const (
	memoryFile = "memory"
	diskFile   = "disk"
	stateFile  = "state"
)

// vacantFile, in a machine's folder, is behind each slot that has no volume.
const vacantFile = "vacant"

// Shape is the size of a machine. Each shape of a template has its own base.
type Shape struct {
	VCPUs     int `json:"vcpus"`
	MemoryMiB int `json:"memory_mib"`
	DiskMiB   int `json:"disk_mib"`
}

// Base is a template that has been booted and snapshotted, on this host's disk.
type Base struct {
	Driver machine.Driver
	Image  image.Image
	Shape  Shape
	Dir    string
	// CPUPercent is for the machines that are restored from it: see [machine.Spec].
	CPUPercent int
	// Release, unless nil, lets the cache remove the base's files again.
	Release func()
}

// spec puts the volumes in their slots. The other slots share a sparse file of vacantBytes, which it makes in dir.
func (b *Base) spec(dir string, volumes []machine.Drive, vacantBytes int64) (machine.Spec, error) {
	vacant := filepath.Join(dir, vacantFile)
	drives := []machine.Drive{{Path: b.Image.Root(), ReadOnly: true}, {Path: filepath.Join(dir, diskFile)}}
	for len(drives) < machine.DrivesWithSlots {
		drives = append(drives, machine.Drive{Path: vacant, ReadOnly: len(drives) < machine.FirstWritableSlot})
	}
	var slots machine.Slots
	for _, volume := range volumes {
		slot, err := slots.Next(volume.ReadOnly)
		if err != nil {
			return machine.Spec{}, err
		}
		drives[slot] = volume
	}
	err := errors.Join(os.WriteFile(vacant, nil, 0o600), os.Truncate(vacant, vacantBytes), os.Chmod(vacant, readable))
	return machine.Spec{Dir: dir, VCPUs: b.Shape.VCPUs, MemoryMiB: b.Shape.MemoryMiB, CPUPercent: b.CPUPercent, Drives: drives}, err
}

func (b *Base) boot(ctx context.Context, dir string, kernel machine.Kernel) (machine.Machine, error) {
	spec, err := b.spec(dir, nil, machine.SlotBytes)
	if err != nil {
		return nil, err
	}
	return b.Driver.Boot(ctx, spec, kernel)
}

// Restore makes a frozen machine in the folder dir, which holds nothing but
// volumes: a clone of the base or, unless changes is nil, of what Save stored.
// The volumes come in the order of the hello's mounts.
func (b *Base) Restore(ctx context.Context, dir string, changes *snapshot.Manifest, volumes ...machine.Drive) (machine.Machine, error) {
	spec, err := b.spec(dir, volumes, 0)
	if err != nil {
		return nil, err
	}
	disk, err := os.OpenFile(filepath.Join(dir, diskFile), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	defer disk.Close()
	if err := sparse.Copy(disk, filepath.Join(b.Dir, diskFile)); err != nil {
		return nil, fmt.Errorf("copy the base's disk: %w", err)
	}
	from := machine.Snapshot{Memory: filepath.Join(b.Dir, memoryFile)}
	if changes == nil {
		from.State, err = os.ReadFile(filepath.Join(b.Dir, stateFile))
	} else {
		from.State = make([]byte, changes.Sizes()[stateFile])
		err = changes.Extract(ctx, map[string]io.WriterAt{stateFile: snapshot.Buffer(from.State), diskFile: disk})
		from.Patch = func(ctx context.Context, memory io.WriterAt) error {
			return changes.Extract(ctx, map[string]io.WriterAt{memoryFile: memory})
		}
	}
	if err != nil {
		return nil, err
	}
	return b.Driver.Restore(ctx, spec, from)
}

// Save writes how a frozen machine, restored in dir, differs from the base.
func (b *Base) Save(ctx context.Context, m machine.Machine, dir string, to *snapshot.Writer) error {
	baseMemory, err := os.Open(filepath.Join(b.Dir, memoryFile))
	if err != nil {
		return err
	}
	defer baseMemory.Close()
	baseDisk, err := os.Open(filepath.Join(b.Dir, diskFile))
	if err != nil {
		return err
	}
	defer baseDisk.Close()
	disk, err := os.Open(filepath.Join(dir, diskFile))
	if err != nil {
		return err
	}
	defer disk.Close()
	state, err := m.Capture(ctx, to.File(memoryFile, int64(b.Shape.MemoryMiB)<<20, baseMemory).Write)
	if err != nil {
		return fmt.Errorf("capture memory: %w", err)
	}
	if err := sparse.Walk(disk, to.File(diskFile, int64(b.Shape.DiskMiB)<<20, baseDisk).Write, baseDisk); err != nil {
		return fmt.Errorf("capture the disk: %w", err)
	}
	return to.File(stateFile, int64(len(state)), nil).Write(0, state)
}
