//go:build linux

// Package gvisor is the runtime whose instances are gVisor's sandboxes, on its systrap platform, which needs no KVM.
// A guest's root is a read-only EROFS under a writable layer that the sandbox owns, and that its checkpoints hold.
package gvisor

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/cgroup"
	"github.com/berth-sh/berth/vmhost/internal/runtime/gvisor/keeper"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
)

// Driver names this runtime in a [runtime.Platform].
const Driver = "gvisor"

// layout is raised with any change to what a saved sandbox expects to find around it: its mounts, its descriptors,
// or the bytes of an image that is made again at each restore.
const layout = 1

// Options is what a runtime is made of.
type Options struct {
	// Programs is the folder of gVisor's programs. If it is empty, they are looked for beside this one.
	Programs string
	Agent    []byte
}

// Runtime is a [runtime.Runtime].
type Runtime struct {
	Roots
	programs programs
	platform runtime.Platform
	agent    []byte
	// keeper is the agent as a file that can be run, wherever the host's folders forbid that.
	keeper      *os.File
	fingerprint string
	unconfined  error
	copying     singleflight.Group // read-only volumes, by cache entry
}

// New finds gVisor's programs. Only a boot shows whether the host lets them work.
func New(ctx context.Context, options Options) (*Runtime, error) {
	found, err := findPrograms(options.Programs)
	if err != nil {
		return nil, err
	}
	version, err := found.version(ctx)
	if err != nil {
		return nil, err
	}
	r := &Runtime{programs: found, agent: options.Agent, unconfined: cgroup.Host().Prepare()}
	r.platform = runtime.Platform{
		Driver: Driver, Accelerator: runtime.Systrap, CPU: vmm.HostCPU(),
		Version: fmt.Sprintf("%s.%d", version, layout),
	}
	r.fingerprint = fmt.Sprintf("%x %v %q", sha256.Sum256(options.Agent), r.platform, runscFlags)
	r.keeper, err = inMemory(keeper.Program, options.Agent)
	return r, err
}

func inMemory(name string, program []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	writable := os.NewFile(uintptr(fd), name)
	defer writable.Close()
	if _, err := writable.Write(program); err != nil {
		return nil, err
	}
	// A file that is open for writing may not be run.
	return os.Open(fmt.Sprintf("/proc/self/fd/%d", fd))
}

func (r *Runtime) Platform() runtime.Platform { return r.platform }

func (r *Runtime) Fingerprint() string { return r.fingerprint }

func (r *Runtime) Confined() error { return r.unconfined }

func (r *Runtime) Sweep(dir string) error { return Sweep(dir) }

// Programs implements [runtime.Versioned].
func (r *Runtime) Programs() []string { return r.programs.paths() }

// Sweep is [runtime.Runtime.Sweep] for a host that may have no gVisor any more.
func Sweep(dir string) error {
	dir, err := realPath(dir)
	if err != nil {
		return err
	}
	bundles, _ := os.ReadDir(dir)
	var failures []error
	for _, bundle := range bundles {
		if bundle.IsDir() {
			failures = append(failures, clearUp(filepath.Join(dir, bundle.Name())))
		}
	}
	return errors.Join(failures...)
}

// clearUp ends whatever is left of the sandbox with that folder.
func clearUp(bundle string) error {
	if err := keeper.KillAll(bundle); err != nil {
		return err
	}
	return cgroup.Host().Remove(bundle)
}

// realPath returns a path with no links in it, which runsc wants of whatever it mounts.
func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}
