//go:build linux

package qemu

import (
	"context"
	"fmt"
	"os"
	"strconv"

	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
)

// Restore implements [microvm.Driver].
func (d *Driver) Restore(ctx context.Context, spec microvm.Spec, from microvm.Snapshot) (microvm.Machine, error) {
	l := newLaunch()
	defer l.close()
	release := func() {}
	if l.uid != 0 {
		var err error
		from.Memory, release, err = d.bases.acquire(from.Memory)
		if err != nil {
			return nil, fmt.Errorf("seal the base: %w", err)
		}
	}
	m, err := d.restore(ctx, l, spec, from)
	if err != nil {
		release()
		return nil, err
	}
	m.release = release
	return m, nil
}

func (d *Driver) restore(ctx context.Context, l *launch, spec microvm.Spec, from microvm.Snapshot) (*Machine, error) {
	l.addMemory(from.Memory, spec.MemoryMiB, false)
	theirs, state, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer state.Close()
	stateFD := l.pass(theirs)
	l.add("-S", "-incoming", "defer")
	m, err := d.start(ctx, l, spec)
	if err != nil {
		return nil, err
	}
	if err := m.load(ctx, from, state, stateFD); err != nil {
		_ = m.Close()
		return nil, err
	}
	return m, nil
}

// load puts memory in place first, since loading devices reads their queues from it.
func (m *Machine) load(ctx context.Context, from microvm.Snapshot, state *os.File, stateFD int) error {
	if from.Patch != nil {
		memory, err := openMemory(m.Pid(), m.memoryInode)
		if err != nil {
			return err
		}
		defer memory.close()
		if err := from.Patch(ctx, memory); err != nil {
			return err
		}
	}
	if err := m.call(ctx, "migrate-incoming", map[string]any{"uri": "fd:" + strconv.Itoa(stateFD)}, nil); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = state.Close() })()
	if _, err := state.Write(from.State); err != nil {
		return fmt.Errorf("load the device state: %w", m.Explain(err))
	}
	_ = state.Close()
	return poll(ctx, func() (bool, error) {
		var answer struct{ Status string }
		err := m.call(ctx, "query-status", nil, &answer)
		return answer.Status != "inmigrate", err
	})
}
