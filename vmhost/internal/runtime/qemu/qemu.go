//go:build linux

// Package qemu runs machines on QEMU's microvm board, with KVM or emulated.
package qemu

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/cgroup"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
)

// Program is QEMU's usual name.
const Program = "qemu-system-x86_64"

// Driver is a [microvm.Driver].
type Driver struct {
	program  string
	platform runtime.Platform
	bases    sealedBases
	// unconfined is why machines get no cgroup, or nil.
	unconfined error
}

var versionPattern = regexp.MustCompile(`version ((\d+)\.\d+)`)

// New returns a driver for the program, a name on PATH or a path. Whether KVM
// really works, only a boot can tell.
func New(ctx context.Context, program, accelerator string) (*Driver, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return nil, fmt.Errorf("%s is not installed: install the package qemu-system-x86", program)
	}
	output, err := exec.CommandContext(ctx, path, "-version").Output()
	version := versionPattern.FindSubmatch(output)
	if err != nil || version == nil {
		return nil, fmt.Errorf("%s -version did not print QEMU's version", path)
	}
	if major, _ := strconv.Atoi(string(version[2])); major < 6 {
		return nil, fmt.Errorf("%s is QEMU %s: install version 6 or later", path, version[1])
	}
	platform := runtime.Platform{Driver: "qemu", Accelerator: accelerator, Version: string(version[1]), CPU: "max"}
	if accelerator == runtime.KVM {
		platform.CPU = vmm.HostCPU()
	}
	return &Driver{program: path, platform: platform, unconfined: cgroup.Host().Prepare()}, nil
}

func (d *Driver) Platform() runtime.Platform { return d.platform }

func (d *Driver) Confined() error { return d.unconfined }
