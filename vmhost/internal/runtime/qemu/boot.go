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

// Boot implements [microvm.Driver].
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
	m, err := d.start(ctx, l, spec)
	if err != nil {
		return nil, err
	}
	return m, nil
}
