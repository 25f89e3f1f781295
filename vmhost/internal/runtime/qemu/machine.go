//go:build linux

package qemu

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/berth-sh/berth/vmhost/internal/runtime/cgroup"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
)

// Machine is a [microvm.Machine].
type Machine struct {
	*vmm.Process
	dir         string
	monitor     *monitor
	linkPath    string
	memoryInode uint64
	state       *os.File
	statePath   string // QEMU's name for state
	release     func() // gives back the base, or nil
	closeOnce   sync.Once
}

func (m *Machine) call(ctx context.Context, command string, arguments map[string]any, result any) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := m.monitor.execute(command, arguments, result); err != nil {
		return fmt.Errorf("%s: %w", command, m.Explain(err))
	}
	return nil
}

// Dial implements [microvm.Machine].
func (m *Machine) Dial(ctx context.Context) (net.Conn, error) {
	conn, err := vmm.WithShortPath(m.linkPath, func(short string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", short)
	})
	return conn, m.Explain(err)
}

// Freeze implements [microvm.Machine]. It first waits for QEMU to notice that
// the stream is closed: until then it writes to guest memory even when stopped.
func (m *Machine) Freeze(ctx context.Context) error {
	type chardev struct{ Label, Filename string }
	err := poll(ctx, func() (bool, error) {
		var devices []chardev
		err := m.call(ctx, "query-chardev", nil, &devices)
		return slices.ContainsFunc(devices, func(d chardev) bool {
			return d.Label == "link" && strings.HasPrefix(d.Filename, "disconnected:")
		}), err
	})
	if err != nil {
		return err
	}
	return m.call(ctx, "stop", nil, nil)
}

// Thaw implements [microvm.Machine].
func (m *Machine) Thaw(ctx context.Context) error { return m.call(ctx, "cont", nil, nil) }

// Capture implements [microvm.Machine].
func (m *Machine) Capture(ctx context.Context, changed func(offset int64, pages []byte) error) ([]byte, error) {
	// Despite its name this needs no Xen. It is the one command that saves devices without memory.
	arguments := map[string]any{"filename": m.statePath, "live": false}
	if err := m.call(ctx, "xen-save-devices-state", arguments, nil); err != nil {
		return nil, err
	}
	state, err := io.ReadAll(io.NewSectionReader(m.state, 0, microvm.MaxStateBytes))
	if err != nil {
		return nil, err
	}
	memory, err := openMemory(m.Pid(), m.memoryInode)
	if err != nil {
		return nil, m.Explain(err)
	}
	defer memory.close()
	if err := memory.walkWritten(ctx, changed); err != nil {
		return nil, err
	}
	// The page map of a dying process looks clean. An answer proves that it was alive throughout.
	return state, m.call(ctx, "query-status", nil, nil)
}

// Close implements [microvm.Machine].
func (m *Machine) Close() error {
	m.closeOnce.Do(func() {
		m.Kill()
		m.closeFiles()
		if m.release != nil {
			m.release()
		}
	})
	return cgroup.Host().Remove(m.dir)
}

func (m *Machine) closeFiles() {
	_ = m.state.Close()
	if m.monitor != nil {
		_ = m.monitor.socket.Close()
	}
}
