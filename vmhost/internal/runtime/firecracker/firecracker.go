//go:build linux

// Package firecracker runs machines on Firecracker, with or without its jailer.
package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/Masterminds/semver/v3"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/cgroup"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
)

// Options names the binaries, each by a path, or by a name on PATH or beside this program.
type Options struct {
	Program string
	// Jailer needs root. If it is empty, Firecracker runs as this process's user.
	Jailer string
}

// Driver is a [microvm.Driver].
type Driver struct {
	program  string
	jailer   string // or empty
	platform runtime.Platform

	fitDevices sync.Map // the file systems that have passed checkHoles, by device number
}

// New returns a driver, or an error that names the fix. Whether KVM really
// works, only a boot can tell.
func New(ctx context.Context, o Options) (*Driver, error) {
	d, err := findBinaries(ctx, o)
	if err != nil {
		return nil, err
	}
	if d.jailer != "" {
		if os.Geteuid() != 0 {
			return nil, errors.New("the jailer needs root: run the vmhost as root, or without a jailer")
		}
		if err := cgroup.Host().Check(); err != nil {
			return nil, fmt.Errorf("the jailer needs cgroups: %w", err)
		}
	}
	if err := checkKVM("/dev/kvm"); err != nil {
		return nil, err
	}
	return d, nil
}

func findBinaries(ctx context.Context, o Options) (*Driver, error) {
	program, release, err := identify(ctx, o.Program, "Firecracker", "firecracker")
	if err != nil {
		return nil, err
	}
	if release.LessThan(oldest) {
		return nil, fmt.Errorf("%s is Firecracker v%s: install v%s or later", program, release, oldest)
	}
	d := &Driver{program: program, platform: runtime.Platform{
		Driver:      "firecracker",
		Accelerator: runtime.KVM,
		Version:     fmt.Sprintf("%d.%d", release.Major(), release.Minor()),
		CPU:         vmm.HostCPU(),
	}}
	if o.Jailer == "" {
		return d, nil
	}
	jailer, jailerRelease, err := identify(ctx, o.Jailer, "Jailer", "jailer")
	if err != nil {
		return nil, err
	}
	if !jailerRelease.Equal(release) {
		const mixed = "%s is v%s and %s is v%s: install both from one release"
		return nil, fmt.Errorf(mixed, program, release, jailer, jailerRelease)
	}
	d.jailer = jailer
	return d, nil
}

// oldest is the first release that resumes a vsock packet caught in flight by a snapshot.
var oldest = semver.MustParse("1.16.1")

// locate looks for a bare name on PATH and then beside this program, where set-up puts what it downloads.
func locate(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil || filepath.Base(name) != name {
		return path, err
	}
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	return exec.LookPath(filepath.Join(filepath.Dir(self), name))
}

// identify returns the real path and the version of a binary that calls itself title.
func identify(ctx context.Context, name, title, setting string) (string, *semver.Version, error) {
	path, err := locate(name)
	if err != nil {
		return "", nil, fmt.Errorf("%q is not installed, or not executable: run `make firecracker`, "+
			"put it on PATH from a Firecracker release, or give its path in the setting %s", name, setting)
	}
	// The jailer names the jail after the file that a link leads to.
	path, err = filepath.EvalSymlinks(path)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return "", nil, err
	}
	output, err := exec.CommandContext(ctx, path, "--version").Output()
	if err != nil {
		const failed = "%s --version failed (%w): point the setting %s at a binary for this host"
		return "", nil, fmt.Errorf(failed, path, err, setting)
	}
	line := regexp.MustCompile(`(?m)^` + title + ` v\d+\.\d+\.\d+`).FindString(string(output))
	release, err := semver.NewVersion(strings.TrimPrefix(line, title+" "))
	if err != nil {
		const unknown = "%s --version did not print a version of %s: point the setting %s at that program"
		return "", nil, fmt.Errorf(unknown, path, title, setting)
	}
	return path, release, nil
}

func checkKVM(path string) error {
	device, err := os.OpenFile(path, os.O_RDWR, 0)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w: add this user to the group kvm, or give the container that device", err)
	case err != nil:
		return fmt.Errorf("%w: turn on virtualization (nested, in a VM) and load kvm_intel or kvm_amd", err)
	}
	return device.Close()
}

func (d *Driver) Platform() runtime.Platform { return d.platform }

func (d *Driver) Confined() error {
	if d.jailer == "" {
		return errors.New("only the jailer gives Firecracker a cgroup: run as root, with the jailer")
	}
	return nil
}
