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
	"slices"
	"strconv"
	"sync"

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
	if slices.Compare(release[:], oldest[:]) < 0 {
		return nil, fmt.Errorf("%s is Firecracker %s: install %s or later", program, release, oldest)
	}
	d := &Driver{program: program, platform: runtime.Platform{
		Driver:      "firecracker",
		Accelerator: runtime.KVM,
		Version:     fmt.Sprintf("%d.%d", release[0], release[1]),
		CPU:         vmm.HostCPU(),
	}}
	if o.Jailer == "" {
		return d, nil
	}
	jailer, jailerRelease, err := identify(ctx, o.Jailer, "Jailer", "jailer")
	if err != nil {
		return nil, err
	}
	if jailerRelease != release {
		return nil, fmt.Errorf("%s is %s and %s is %s: install both from one release", program, release, jailer, jailerRelease)
	}
	d.jailer = jailer
	return d, nil
}

type version [3]int

// oldest is the first release that resumes a vsock packet caught in flight by a snapshot.
var oldest = version{1, 16, 1}

func (v version) String() string { return fmt.Sprintf("v%d.%d.%d", v[0], v[1], v[2]) }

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
func identify(ctx context.Context, name, title, setting string) (path string, v version, err error) {
	if path, err = locate(name); err != nil {
		return "", v, fmt.Errorf("%q is not installed, or not executable: run `make firecracker`, put it on PATH from a Firecracker release, or give its path in the setting %s", name, setting)
	}
	// The jailer names the jail after the file that a link leads to.
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return "", v, err
	}
	if path, err = filepath.Abs(path); err != nil {
		return "", v, err
	}
	output, err := exec.CommandContext(ctx, path, "--version").Output()
	if err != nil {
		return "", v, fmt.Errorf("%s --version failed (%w): point the setting %s at a binary for this host", path, err, setting)
	}
	match := regexp.MustCompile(`(?m)^` + title + ` v(\d{1,6})\.(\d{1,6})\.(\d{1,6})`).FindSubmatch(output)
	if match == nil {
		return "", v, fmt.Errorf("%s --version did not print a version of %s: point the setting %s at that program", path, title, setting)
	}
	for i := range v {
		v[i], _ = strconv.Atoi(string(match[i+1])) // the pattern admits only numbers
	}
	return path, v, nil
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

// Platform implements [microvm.Driver].
func (d *Driver) Platform() runtime.Platform { return d.platform }

// Sweep implements [microvm.Driver]. Only a jail's cgroup lies outside a machine's folder.
func (d *Driver) Sweep(dir string) error {
	return cgroup.Host().Remove(dir)
}

// Confined implements [microvm.Driver].
func (d *Driver) Confined() error {
	if d.jailer == "" {
		return errors.New("only the jailer gives Firecracker a cgroup: run as root, with the jailer")
	}
	return nil
}
