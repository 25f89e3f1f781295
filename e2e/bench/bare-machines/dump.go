//go:build linux

package main

import (
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/berth-sh/berth/e2e/floor"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
)

// Dump freezes a machine for good, and stores all its memory.
func (f *Floor) Dump(pid int, dump *floor.Dump) error {
	began := time.Now()
	m := f.machines[pid]
	m.hangUp()
	if err := m.vm.Freeze(f.ctx); err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(m.dir, "dump"))
	if err != nil {
		return err
	}
	defer file.Close()
	packer, err := zstd.NewWriter(file, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false))
	if err != nil {
		return err
	}
	// Hiding the packer's ReadFrom keeps it from ending a block at every call.
	dump.MemoryBytes, err = f.copyMemory(struct{ io.Writer }{packer}, m)
	if err != nil {
		return err
	}
	if err := packer.Close(); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	dump.StoredBytes, err = file.Seek(0, io.SeekCurrent)
	dump.Took = time.Since(began)
	return err
}

// copyMemory reads what the guest has not changed from the base's file, which is faster than from the VMM.
func (f *Floor) copyMemory(to io.Writer, m *machine) (copied int64, err error) {
	base, err := os.Open(filepath.Join(f.base.Dir, microvm.MemoryPart))
	if err != nil {
		return 0, err
	}
	defer base.Close()
	buffer := make([]byte, 1<<20)
	write := func(unchangedUntil int64, pages []byte) error {
		n, err := io.CopyBuffer(to, io.NewSectionReader(base, copied, unchangedUntil-copied), buffer)
		if err != nil {
			return err
		}
		copied += n + int64(len(pages))
		_, err = to.Write(pages)
		return err
	}
	if _, err := m.vm.Capture(f.ctx, write); err != nil {
		return 0, err
	}
	err = write(int64(f.base.Shape.MemoryMiB)<<20, nil)
	return copied, err
}
