//go:build linux

package firecracker

import (
	"context"
	"os"
	"sync"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"

	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
)

// phase is running, or one of the ways to be frozen.
type phase int

const (
	running phase = iota
	paused        // with no snapshot since
	saved         // and its files hold this moment
	loaded        // from a snapshot, and not yet run
)

// Machine is a [microvm.Machine].
type Machine struct {
	// Fixed once it has started.
	*vmm.Process
	spec    microvm.Spec
	home    string // Firecracker's working folder
	api     *api
	jail    *jail          // or nil
	patched *patchedMemory // or nil
	state   *os.File
	dirty   *os.File // each page written from the start to the last save; holes elsewhere

	phase phase // owned by the caller of Freeze, Thaw and Capture

	closeOnce sync.Once
	closeErr  error
}

func (m *Machine) Freeze(ctx context.Context) error {
	if m.phase != running {
		return nil
	}
	return m.switchTo(ctx, paused, "freeze", models.VMStatePaused)
}

func (m *Machine) Thaw(ctx context.Context) error {
	switch m.phase {
	case running:
		return nil
	case paused:
		// On resuming, Firecracker 1.16 holds back vsock until the guest confirms
		// a reset, which only a snapshot sends. One that fails to write has sent it too.
		_ = m.save(ctx)
	}
	return m.switchTo(ctx, running, "thaw", models.VMStateResumed)
}

func (m *Machine) switchTo(ctx context.Context, next phase, what, state string) error {
	err := m.api.call(ctx, what, requestTimeout, func(ctx context.Context) error {
		params := &operations.PatchVMParams{Context: ctx, Body: &models.VM{State: &state}}
		return outcome(m.api.Operations.PatchVM(params))
	})
	if err == nil {
		m.phase = next
	}
	return err
}

func (m *Machine) Close() error {
	m.closeOnce.Do(func() {
		if m.Process != nil {
			m.Kill()
			m.api.connections.CloseIdleConnections()
		}
		_ = m.state.Close()
		_ = m.dirty.Close()
		if m.patched != nil {
			_ = m.patched.file.Close()
		}
		if m.jail != nil {
			m.closeErr = m.jail.close()
		}
	})
	return m.closeErr
}
