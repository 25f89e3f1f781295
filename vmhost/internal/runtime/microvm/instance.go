//go:build linux

package microvm

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// Instance is a [runtime.Instance].
type Instance struct {
	Machine
	spec runtime.Spec
	base string // the folder that it was started from, or empty if it was booted
}

// Save implements [runtime.Instance].
func (i *Instance) Save(ctx context.Context, to runtime.PartWriter) error {
	disk, err := os.Open(filepath.Join(i.spec.Dir, DiskPart))
	if err != nil {
		return err
	}
	defer disk.Close()
	var baseMemory, baseDisk io.ReaderAt
	var alsoWalked []*os.File // a hole in the disk is a change where the base has data
	if i.base != "" {
		memoryFile, err := os.Open(filepath.Join(i.base, MemoryPart))
		if err != nil {
			return err
		}
		defer memoryFile.Close()
		diskFile, err := os.Open(filepath.Join(i.base, DiskPart))
		if err != nil {
			return err
		}
		defer diskFile.Close()
		baseMemory, baseDisk = memoryFile, diskFile
		alsoWalked = append(alsoWalked, diskFile)
	}

	shape := i.spec.Shape
	state, err := i.Capture(ctx, to.Part(MemoryPart, int64(shape.MemoryMiB)<<20, baseMemory))
	if err != nil {
		return fmt.Errorf("capture memory: %w", err)
	}
	if err := sparse.Walk(disk, to.Part(DiskPart, int64(shape.DiskMiB)<<20, baseDisk), alsoWalked...); err != nil {
		return fmt.Errorf("capture the disk: %w", err)
	}
	return to.Part(StatePart, int64(len(state)), nil)(0, state)
}
