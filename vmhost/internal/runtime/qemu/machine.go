//go:build linux

package qemu

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/runtime/cgroup"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
)

const linkSocket = "link.sock"

// Machine is a [microvm.Machine].
type Machine struct {
	*vmm.Process
	dir         string
	monitor     monitor
	memoryInode uint64
	state       *os.File
	statePath   string // QEMU's name for state
	releaseBase func() // or nil
	closeOnce   sync.Once
}

func (m *Machine) call(ctx context.Context, command string, arguments map[string]any, result any) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := m.monitor.execute(ctx, command, arguments, result); err != nil {
		return fmt.Errorf("%s: %w", command, m.Explain(err))
	}
	return nil
}

func (m *Machine) Dial(ctx context.Context) (net.Conn, error) {
	conn, err := vmm.Dial(ctx, filepath.Join(m.dir, linkSocket))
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

func (m *Machine) Thaw(ctx context.Context) error { return m.call(ctx, "cont", nil, nil) }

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

func (m *Machine) Close() error {
	m.closeOnce.Do(func() {
		if m.Process != nil {
			m.Kill()
		}
		_ = m.state.Close()
		_ = m.monitor.socket.Close()
		if m.releaseBase != nil {
			m.releaseBase()
		}
	})
	return cgroup.Host().Remove(m.dir)
}

// monitorTimeout bounds one command. None of ours does real work.
const monitorTimeout = 30 * time.Second

// monitor speaks QMP, one command at a time.
type monitor struct {
	socket  *os.File
	replies *bufio.Reader
	lastID  int
}

// execute runs a command and reads its result. Only a deadline interrupts it half-way,
// which leaves the machine's state unknown.
func (m *monitor) execute(ctx context.Context, command string, arguments map[string]any, result any) error {
	m.lastID++
	request := map[string]any{"execute": command, "id": m.lastID}
	if arguments != nil {
		request["arguments"] = arguments
	}
	ctx, cancel := context.WithTimeout(ctx, monitorTimeout)
	defer cancel()
	deadline, _ := ctx.Deadline()
	if err := m.socket.SetDeadline(deadline); err != nil {
		return err
	}
	if err := json.NewEncoder(m.socket).Encode(request); err != nil {
		return err
	}
	for {
		line, err := m.replies.ReadSlice('\n')
		if err != nil {
			return err
		}
		var reply struct {
			ID     int
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		switch err := json.Unmarshal(line, &reply); {
		case err != nil:
			return err
		case reply.ID != m.lastID: // the greeting, or an event
		case reply.Error != nil:
			return fmt.Errorf("QEMU says: %s", reply.Error.Desc)
		case result == nil:
			return nil
		default:
			return json.Unmarshal(reply.Return, result)
		}
	}
}

func poll(ctx context.Context, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, monitorTimeout)
	defer cancel()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := cluster.Sleep(ctx, time.Millisecond); err != nil {
			return err
		}
	}
}
