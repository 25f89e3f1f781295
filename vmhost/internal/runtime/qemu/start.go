//go:build linux

package qemu

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
)

func (d *Driver) Boot(ctx context.Context, spec microvm.Spec, kernel microvm.Kernel) (microvm.Machine, error) {
	l := newLaunch()
	defer l.close()
	zeros := filepath.Join(spec.Dir, "memory")
	if err := os.WriteFile(zeros, nil, 0o600); err != nil {
		return nil, err
	}
	if err := os.Truncate(zeros, int64(spec.MemoryMiB)<<20); err != nil {
		return nil, err
	}
	l.addMemory(zeros, spec.MemoryMiB, true)
	args := microvm.KernelArgs
	if d.platform.Accelerator == runtime.Emulated {
		// An emulated guest reads the host's cycle counter. Left to measure its
		// rate, the kernel often hangs. BogoMIPS is twice that rate in MHz.
		bogoMIPS, err := strconv.ParseFloat(vmm.CPUInfo("bogomips"), 64)
		if err != nil {
			return nil, fmt.Errorf("read the processor's frequency: %w", err)
		}
		args += fmt.Sprintf(" tsc_early_khz=%.0f tsc=reliable no_timer_check", bogoMIPS*500)
		// The kernel's allocator must do without cmpxchg16b. Under QEMU 7.2 it is now and then
		// left with garbage in its flags, and dies of a double fault. Programs keep the instruction.
		args += " clearcpuid=cx16"
	}
	l.add("-kernel", l.open(kernel.Path, false), "-initrd", l.open(kernel.Initramfs, false), "-append", args)
	return d.start(ctx, l, spec, func(*Machine) error { return nil })
}

func (d *Driver) Restore(ctx context.Context, spec microvm.Spec, from microvm.Snapshot) (microvm.Machine, error) {
	l := newLaunch()
	defer l.close()
	theirs, state, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer state.Close()
	stateFD := l.pass(theirs)
	if l.uid != 0 {
		from.Memory, l.releaseBase, err = d.bases.acquire(from.Memory)
		if err != nil {
			return nil, fmt.Errorf("seal the base: %w", err)
		}
	}
	l.addMemory(from.Memory, spec.MemoryMiB, false)
	l.add("-S", "-incoming", "defer")
	return d.start(ctx, l, spec, func(m *Machine) error { return m.load(ctx, from, state, stateFD) })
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
