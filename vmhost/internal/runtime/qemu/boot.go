//go:build linux

package qemu

import (
	"context"
	"errors"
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
	if err := errors.Join(os.WriteFile(zeros, nil, 0o600), os.Truncate(zeros, int64(spec.MemoryMiB)<<20)); err != nil {
		return nil, err
	}
	inode, inodeErr := inodeOf(zeros)
	memory, memoryErr := l.open(zeros, true)
	image, imageErr := l.open(kernel.Path, false)
	initramfs, initramfsErr := l.open(kernel.Initramfs, false)
	if err := errors.Join(inodeErr, memoryErr, imageErr, initramfsErr); err != nil {
		return nil, err
	}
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
	l.add("-kernel", image, "-initrd", initramfs, "-append", args)
	m, err := d.start(ctx, l, spec, memory, inode)
	if err != nil {
		return nil, err
	}
	return m, nil
}
