// Package machine is the contract between a vmhost and a VMM. Each driver
// lives in a package below it and passes machinetest.
package machine

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

// Driver starts machines with one VMM.
type Driver interface {
	// Platform says what this driver's snapshots need in order to load.
	Platform() Platform
	// Boot starts a kernel. The machine is running, and its guest is on its way up.
	Boot(ctx context.Context, spec Spec, kernel Kernel) (Machine, error)
	// Restore loads a snapshot into a new process. The machine is frozen.
	Restore(ctx context.Context, spec Spec, from Snapshot) (Machine, error)
	// Confined returns nil if each machine gets a cgroup on the host, and otherwise why not.
	Confined() error
	// Sweep removes whatever a machine whose Spec.Dir was dir left outside it,
	// after the vmhost that ran it was killed.
	Sweep(dir string) error
}

// Machine is one microVM. It outlives the context that started it, but never
// the process. Done, Err and Close are safe at any time; the caller runs one
// of the other methods at a time.
type Machine interface {
	// Dial opens the byte stream to the agent, replacing any earlier one, which
	// the caller has closed. The machine must not be frozen. The stream may
	// start with bytes left from an earlier one: package guest copes with that.
	Dial(ctx context.Context) (net.Conn, error)
	// Freeze stops the guest; memory and drives then hold still. The caller has
	// closed the stream. Freezing a frozen machine does nothing.
	Freeze(ctx context.Context) error
	// Thaw lets a frozen guest run.
	Thaw(ctx context.Context) error
	// Capture returns the device state of a frozen machine, and gives changed
	// every page of memory that may differ from Snapshot.Memory or, after Boot,
	// from zero. Runs come in order of offset, are whole pages, and are valid
	// only during the call. The drives' files are complete when it returns. The
	// machine can be thawed afterwards, even if Capture fails or ctx ends.
	Capture(ctx context.Context, changed func(offset int64, pages []byte) error) (state []byte, err error)
	// Done is closed when the VMM's process has ended.
	Done() <-chan struct{}
	// Err is nil until Done is closed, and then an *Exit.
	Err() error
	// Close kills the machine, waits for it, and removes all that the driver
	// made for it outside Spec.Dir.
	Close() error
}

// PageSize is the unit in which memory is captured.
const PageSize = 4096

// AgentPort is the vsock port on which the agent listens where a machine has
// vsock, and SerialPort the name of the virtio-serial port it uses otherwise.
const (
	AgentPort  = 1024
	SerialPort = "berth"
)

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

// Exit says why a machine ended.
type Exit struct {
	// Reason is ReasonKernelPanic, ReasonGuestExited or ReasonVMMKilled.
	Reason protocol.Reason
	// Detail may quote the guest's console.
	Detail string
}

func (e *Exit) Error() string { return fmt.Sprintf("machine ended (%s): %s", e.Reason, e.Detail) }

// Platform is what must be the same for a snapshot to load.
type Platform struct {
	// Driver is "firecracker" or "qemu"; Accelerator is "kvm" or "emulated".
	Driver      string `json:"driver"`
	Accelerator string `json:"accelerator"`
	// Version is the VMM's major and minor version.
	Version string `json:"version"`
	// CPU names the processor that the guest sees.
	CPU string `json:"cpu"`
}

// The accelerators.
const (
	KVM      = "kvm"
	Emulated = "emulated"
)

func (p Platform) String() string {
	return fmt.Sprintf("%s %s (%s, %s)", p.Driver, p.Version, p.Accelerator, p.CPU)
}

// Loads returns nil if p can load a snapshot made on made, and otherwise a
// problem that names each difference.
func (p Platform) Loads(made Platform) error {
	var differences []string
	for _, field := range [][3]string{
		{"driver", made.Driver, p.Driver},
		{"accelerator", made.Accelerator, p.Accelerator},
		{"VMM version", made.Version, p.Version},
		{"CPU", made.CPU, p.CPU},
	} {
		if field[1] != field[2] {
			differences = append(differences, fmt.Sprintf("it needs %s %q and this host has %q", field[0], field[1], field[2]))
		}
	}
	if differences == nil {
		return nil
	}
	return protocol.ErrSnapshotMismatch.Errorf("the snapshot cannot be loaded here, and is kept: %s", strings.Join(differences, "; "))
}
