//go:build linux

package qemu

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
)

// memory is a guest's RAM, reached through QEMU's private mapping of the base.
// The kernel's copy-on-write is the dirty log: a page that is no longer the
// file's has been written, by the guest or by WriteAt.
type memory struct {
	mem, pagemap  *os.File
	address, size int64
}

func openMemory(pid int, inode uint64) (*memory, error) {
	dir := fmt.Sprintf("/proc/%d/", pid)
	maps, err := os.ReadFile(dir + "maps")
	if err != nil {
		return nil, err
	}
	m := &memory{}
	field := fmt.Sprintf(" %d ", inode)
	for line := range strings.Lines(string(maps)) {
		if !strings.Contains(line, field) { // parsing every line takes milliseconds
			continue
		}
		var start, end, offset int64
		var mode, device string
		var mapped uint64
		_, err := fmt.Sscanf(line, "%x-%x %s %x %s %d", &start, &end, &mode, &offset, &device, &mapped)
		// A library on another file system may have the same inode number, but is never as large.
		if err == nil && mapped == inode && mode == "rw-p" && offset+end-start > m.size {
			m.address, m.size = start-offset, offset+end-start
		}
	}
	if m.size == 0 {
		return nil, errors.New("QEMU has not mapped the guest's memory")
	}
	m.mem, err = os.OpenFile(dir+"mem", os.O_RDWR, 0)
	if err == nil {
		m.pagemap, err = os.Open(dir + "pagemap")
	}
	if err != nil {
		m.close()
		return nil, fmt.Errorf("reach QEMU's memory "+
			"(kernel.yama.ptrace_scope must be 0 or 1, and root needs CAP_SYS_PTRACE): %w", err)
	}
	return m, nil
}

func (m *memory) close() {
	_ = m.mem.Close()
	_ = m.pagemap.Close()
}

func (m *memory) WriteAt(data []byte, offset int64) (int, error) {
	if offset < 0 || offset+int64(len(data)) > m.size {
		return 0, fmt.Errorf("offset %d is outside the guest's memory", offset)
	}
	return m.mem.WriteAt(data, m.address+offset)
}

func (m *memory) walkWritten(ctx context.Context, visit func(offset int64, pages []byte) error) error {
	const (
		entryBytes, batchBytes       = 8, 64 << 20
		present, swapped, fileBacked = 1 << 63, 1 << 62, 1 << 61
	)
	entries := make([]byte, batchBytes/microvm.PageSize*entryBytes)
	run := make([]byte, microvm.MaxRunBytes)
	written := func(page int64) bool {
		entry := binary.LittleEndian.Uint64(entries[page*entryBytes:])
		return entry&(present|swapped) != 0 && entry&fileBacked == 0
	}
	for batch := int64(0); batch < m.size; batch += batchBytes {
		size := min(batchBytes, m.size-batch)
		at := (m.address + batch) / microvm.PageSize * entryBytes
		if _, err := m.pagemap.ReadAt(entries[:size/microvm.PageSize*entryBytes], at); err != nil {
			return fmt.Errorf("read the page map: %w", err)
		}
		err := microvm.EachRun(0, size, written, func(start, end int64) error {
			if _, err := m.mem.ReadAt(run[:end-start], m.address+batch+start); err != nil {
				return fmt.Errorf("read the guest's memory: %w", err)
			}
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return visit(batch+start, run[:end-start])
		})
		if err != nil {
			return err
		}
	}
	return nil
}
