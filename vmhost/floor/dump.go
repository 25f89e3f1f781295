//go:build linux

package floor

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"

	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
)

// Dump freezes the machine for good, and writes all its memory to a durable file, compressed as a
// pause compresses. It returns the size of that memory and of the file.
//
// What the guest has not changed is read from the base's file, which is faster than from the VMM.
func (m *Machine) Dump(ctx context.Context) (memory, stored int64, err error) {
	m.hangUp()
	if err := m.vm.Freeze(ctx); err != nil {
		return 0, 0, err
	}
	base, err := os.Open(filepath.Join(m.base.Dir, microvm.MemoryPart))
	if err != nil {
		return 0, 0, err
	}
	defer base.Close()
	file, err := os.Create(filepath.Join(m.dir, "dump"))
	if err != nil {
		return 0, 0, err
	}
	defer file.Close()
	packer, err := zstd.NewWriter(file, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false))
	if err != nil {
		return 0, 0, err
	}
	buffer := make([]byte, 1<<20)
	write := func(unchangedUntil int64, pages []byte) error {
		// Hiding the packer's ReadFrom keeps it from ending a block at every call.
		n, err := io.CopyBuffer(struct{ io.Writer }{packer}, io.NewSectionReader(base, memory, unchangedUntil-memory), buffer)
		if memory += n + int64(len(pages)); err == nil {
			_, err = packer.Write(pages)
		}
		return err
	}
	_, err = m.vm.Capture(ctx, write)
	if err = errors.Join(err, write(int64(m.base.Shape.MemoryMiB)<<20, nil), packer.Close(), file.Sync()); err != nil {
		return 0, 0, err
	}
	stored, err = file.Seek(0, io.SeekCurrent)
	return memory, stored, err
}
