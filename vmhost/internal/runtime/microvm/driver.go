//go:build linux

package microvm

import (
	"context"
	"io"
	"net"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/cgroup"
)

// Driver starts machines with one VMM. Outside a machine's folder it makes nothing but a cgroup.
type Driver interface {
	// Platform says what this driver's snapshots need in order to load.
	Platform() runtime.Platform
	// Boot starts a kernel. The machine is running, and its guest is on its way up.
	Boot(ctx context.Context, spec Spec, kernel Kernel) (Machine, error)
	// Restore loads a snapshot into a new process. The machine is frozen.
	Restore(ctx context.Context, spec Spec, from Snapshot) (Machine, error)
	// Confined returns nil if each machine gets a cgroup on the host, and otherwise why not.
	Confined() error
}

// Machine is one microVM. It never outlives this process.
type Machine interface {
	// These are as in [runtime.Instance]. While a machine is frozen, its memory and drives hold still.
	Dial(ctx context.Context) (net.Conn, error)
	Freeze(ctx context.Context) error
	Thaw(ctx context.Context) error
	Done() <-chan struct{}
	Err() error
	Close() error

	// Capture returns the device state of a frozen machine, and gives changed
	// every page of memory that may differ from Snapshot.Memory or, after Boot,
	// from zero. Runs come in order of offset, are whole pages, and are valid
	// only during the call. The drives' files are complete when it returns. The
	// machine can be thawed afterwards, even if Capture fails or ctx ends.
	Capture(ctx context.Context, changed func(offset int64, pages []byte) error) (state []byte, err error)
}

// PageSize is the unit in which memory is captured.
const PageSize = runtime.PartAlignment

// MaxRunBytes bounds a run of pages that [EachRun] visits.
const MaxRunBytes = 1 << 20

// EachRun visits, in order, the runs of pages between two offsets whose numbers are wanted.
func EachRun(start, end int64, wanted func(page int64) bool, visit func(start, end int64) error) error {
	for start < end {
		next := start
		for next < end && next-start < MaxRunBytes && wanted(next/PageSize) {
			next += PageSize
		}
		if next == start {
			start += PageSize
			continue
		}
		if err := visit(start, min(next, end)); err != nil {
			return err
		}
		start = next
	}
	return nil
}

// MaxStateBytes is far more than the devices of a microVM need.
const MaxStateBytes = 16 << 20

// Spec describes a machine. A restore repeats the one that was booted, but for
// its paths, and for drives that may be shorter.
type Spec struct {
	// Dir is an existing folder for this machine alone, whose path may be long
	// and whose name is unique on the host. The caller removes it after Close.
	Dir       string
	VCPUs     int
	MemoryMiB int
	// CPUPercent, unless zero, caps a confined machine, where 100 is one core. A restore may change it.
	CPUPercent int
	// Drives appear in the guest in this order, from /dev/vda on.
	Drives []Drive
}

// Size returns what the machine's cgroup must allow for.
func (s Spec) Size() cgroup.Size {
	return cgroup.Size{VCPUs: s.VCPUs, MemoryMiB: s.MemoryMiB, CPUPercent: s.CPUPercent}
}

// Drive is a file that the guest sees as a disk. A writable one lies in
// Spec.Dir. A read-only one may be shared, and lie on any file system.
type Drive struct {
	Path     string
	ReadOnly bool
}

// Kernel is what a machine boots: an uncompressed ELF and an initramfs whose /init is the agent.
type Kernel struct {
	Path      string
	Initramfs string
}

// KernelArgs is the part of the kernel command line that every driver passes.
// Freed pages are zeroed so that they cost nothing in a snapshot.
const KernelArgs = "console=ttyS0 quiet loglevel=3 panic=-1 reboot=t init_on_free=1 random.trust_cpu=on"

// Snapshot is a machine at rest.
type Snapshot struct {
	// Memory is the path of the base's memory, a sparse file that many machines
	// share and none may change.
	Memory string
	// State is what Capture returned.
	State []byte
	// Patch, if not nil, writes the pages that differ from Memory, possibly from
	// several goroutines. Capture reports them as changed.
	Patch func(ctx context.Context, memory io.WriterAt) error
}
