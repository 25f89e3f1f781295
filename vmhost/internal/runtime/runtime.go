// Package runtime is the contract between a vmhost and whatever runs its guests. A runtime starts an instance from
// a template or from saved parts, and saves it as named parts that it alone understands. Each passes runtimetest.
package runtime

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/berth-sh/berth/protocol"
)

// Runtime starts instances in one way. It is safe for concurrent use.
type Runtime interface {
	RootMaker
	// Platform says what this runtime's saved parts need in order to load.
	Platform() Platform
	// Fingerprint names all that shapes a boot besides its [Spec]: the platform, the agent and the runtime's own
	// settings. Hosts with the same fingerprint share their bases.
	Fingerprint() string
	// Boot starts a guest afresh on its root, with no mounts. The instance is running, and its agent is on its way
	// up. Unless files is nil, the guest has the files of that saved instance, which may be of another platform,
	// and of any shape whose disk is no larger.
	Boot(ctx context.Context, spec Spec, files *Saved) (Instance, error)
	// Start continues a saved instance, on the root and with the shape that it had. The new instance is frozen.
	Start(ctx context.Context, spec Spec, from Saved) (Instance, error)
	// SaveFiles writes the files that an instance which has ended left in spec.Dir, even under an earlier vmhost or
	// version, and completes those of its writable mounts. Boot takes the parts with no base. It can be repeated.
	SaveFiles(ctx context.Context, spec Spec, to PartWriter) error
	// Confined returns nil if each instance gets a cgroup on the host, and otherwise why not.
	Confined() error
	// Sweep removes whatever an instance whose Spec.Dir was dir left outside it, after its vmhost was killed.
	Sweep(dir string) error
}

// Versioned is a runtime that can read the files of a saved instance only with the programs that saved it. So those
// are stored too, once for each version of its platform.
type Versioned interface {
	// Programs returns their paths.
	Programs() []string
}

// FixedMounts is a runtime whose Start takes only the mounts that the saved instance had, and so none for a base.
type FixedMounts interface {
	// BootWithMounts is Boot for an instance that has mounts, and saves itself as if started from the base in that
	// folder. The guest has the base's files if keepFiles is set, and otherwise those of its root.
	BootWithMounts(ctx context.Context, spec Spec, base string, keepFiles bool) (Instance, error)
}

// RootMaker puts a template's files in the form that a runtime's guests run on.
type RootMaker interface {
	// RootFormat names that form, in lower-case letters, digits and hyphens. Runtimes of one format share roots.
	RootFormat() string
	// MakeRoot writes plain files, and no folders, into the folder dir. They are stored and never change, so
	// two calls need not write the same bytes.
	MakeRoot(ctx context.Context, from Files, dir string) error
}

// Files is a template in no runtime's form.
type Files struct {
	// Tar is its file system. A guest chose the names in it, so they must not reach the host's.
	Tar io.Reader
	// Dir holds the rest of it, such as its description. It is on the same file system as the root to be made.
	Dir string
}

// Instance is one guest. It outlives the context that started it. Done, Err, Close, Room and
// PrepareCheckpoint are safe beside any other method; the caller runs one of the others at a time.
type Instance interface {
	// Dial opens the byte stream to the agent, replacing any earlier one, which the caller has closed. The instance
	// must not be frozen. The stream may start with bytes left from an earlier one: package guest copes with that.
	Dial(ctx context.Context) (net.Conn, error)
	// Freeze stops the guest. The caller has closed the stream. Freezing a frozen instance does nothing.
	Freeze(ctx context.Context) error
	// Thaw lets a frozen guest run, and one that its VMM has stopped because the host's disk was full.
	Thaw(ctx context.Context) error
	// Save writes a frozen instance: all of it after Boot, which makes a base, and after Start how it differs from
	// its base. The files of its mounts are complete when Save returns. The instance can be thawed afterwards, even
	// if Save fails or ctx ends.
	Save(ctx context.Context, to PartWriter) error
	// SaveMounts completes the files of a frozen instance's mounts, as Save does, and saves nothing else.
	SaveMounts(ctx context.Context) error
	// PrepareCheckpoint does as much of Checkpoint's work as can be done while the guest runs.
	PrepareCheckpoint(ctx context.Context) error
	// Checkpoint copies a frozen instance to the host's disk. The last one has been discarded before either call.
	Checkpoint(ctx context.Context) (Checkpoint, error)
	// KeepFiles leaves a frozen instance's files in Spec.Dir, for SaveFiles. Once it has succeeded, only Close follows.
	// After a failure Close leaves the runtime trying, until Sweep, unless the instance has been thawed.
	KeepFiles(ctx context.Context) error
	// LimitCPU replaces Spec.CPUPercent, for an instance that is confined.
	LimitCPU(percent int) error
	Room() Room
	// Done is closed when the instance has ended.
	Done() <-chan struct{}
	// Err is nil until Done is closed, and then an [*Exit].
	Err() error
	// Close kills the instance, waits for it, and removes all that the runtime made for it outside Spec.Dir.
	Close() error
}

// Checkpoint is an instance at one instant, in its Spec.Dir. It stays good whatever the instance does, and after Close.
type Checkpoint interface {
	// Save writes what [Instance.Save] would have. It can be repeated.
	Save(ctx context.Context, to PartWriter) error
	// MountsDir has, once Save has returned, the files of the writable mounts under their own names.
	MountsDir() string
	Discard()
}

// Room is what an instance takes of the host's disk, in bytes.
type Room struct {
	// Files is the guest's own, and Copies what checkpoints take. A checkpoint needs as much as Files.
	Files, Copies int64
	// ToSave is how much more Save and KeepFiles need.
	ToSave int64
}

// ErrNoFiles is what SaveFiles says of an instance whose files ended with it.
var ErrNoFiles = errors.New("the instance left no files")

// ErrUnstorable is among the errors of a save that failed for what the guest has put in a mount, and not for a
// fault of the host's. Trying again does not help, unless the guest changes that.
var ErrUnstorable = errors.New("the volume's files cannot be stored as they are")

// Spec describes an instance.
type Spec struct {
	// Dir is an existing folder for this instance alone, whose path may be long and whose name is unique on the
	// host. It holds nothing but writable mounts. The caller removes it after Close.
	Dir string
	// Root is a folder with what MakeRoot wrote and the template's description, image.json. Many instances share
	// it, and none may change it.
	Root  string
	Shape Shape
	// CPUPercent, unless zero, caps a confined instance, where 100 is one core.
	CPUPercent int
	// Mounts come in the order in which the agent's hello names them.
	Mounts []Mount
}

// Shape is the size of an instance. Each shape of a template has its own base.
type Shape struct {
	VCPUs     int `json:"vcpus"`
	MemoryMiB int `json:"memory_mib"`
	DiskMiB   int `json:"disk_mib"`
}

// In returns limits with this size.
func (s Shape) In(limits protocol.Limits) protocol.Limits {
	limits.VCPUs, limits.MemoryMiB, limits.DiskMiB = s.VCPUs, s.MemoryMiB, s.DiskMiB
	return limits
}

// Mount is a volume in a guest.
type Mount struct {
	// Path is the volume's file on the host, an ext4. A writable one lies in Spec.Dir, and a save may replace it. A
	// saved instance starts only with the bytes that it had then. A read-only one never changes, may be shared, and
	// may lie on any file system. A runtime may keep a copy beside it, by the rules of package hostcache.
	Path string
	// Target is the folder at which the guest sees it.
	Target   string
	ReadOnly bool
}

// Exit says why an instance ended.
type Exit struct {
	// Reason is ReasonKernelPanic, ReasonGuestExited, ReasonVMMKilled or, for a reboot, ReasonRestarted.
	Reason protocol.Reason
	// Detail may quote the guest's console.
	Detail string
}

func (e *Exit) Error() string { return fmt.Sprintf("machine ended (%s): %s", e.Reason, e.Detail) }

// Platform is what must be the same for saved parts to load.
type Platform struct {
	// Driver names the runtime, such as "firecracker" or "qemu".
	Driver      string `json:"driver"`
	Accelerator string `json:"accelerator"`
	// Version is the runtime's major and minor version.
	Version string `json:"version"`
	// CPU names the processor that the guest sees.
	CPU string `json:"cpu"`
}

// The accelerators.
const (
	KVM      = "kvm"
	Emulated = "emulated"
	// Systrap is gVisor's way of running guest code on the host's processor, with no KVM.
	Systrap = "systrap"
)

func (p Platform) String() string {
	return fmt.Sprintf("%s %s (%s, %s)", p.Driver, p.Version, p.Accelerator, p.CPU)
}

// Isolation says what stands between the platform's guests and their host.
func (p Platform) Isolation() protocol.Isolation {
	if p.Accelerator == Systrap {
		return protocol.IsolationGVisor
	}
	return protocol.IsolationMicroVM
}

// DependsOnHost reports whether parts may fail to load on another host although its platform is the same.
func (p Platform) DependsOnHost() bool { return p.Accelerator == KVM || p.Accelerator == Systrap }

// Saved is an instance at rest.
type Saved struct {
	// Base is a folder with a file for each part that a booted instance saved. Many instances share it, and none
	// may change it. It is empty for what SaveFiles wrote.
	Base string
	// Changes, unless nil, is what an instance that was started from Base saved.
	Changes PartReader
	// Programs is set only for Boot, if another version of a [Versioned] runtime saved the instance. It is a folder
	// with that version's programs.
	Programs string
}

// PartAlignment is the unit in which a part is written.
const PartAlignment = 4096

// PartWriter takes the parts of one instance, from one goroutine.
type PartWriter interface {
	// Part adds a part under a name that suits a file. What is not written to it is as in base, or zero if base is
	// nil. The writer reads base only during a write.
	Part(name string, size int64, base io.ReaderAt) WriteFunc
}

// WriteFunc says that a part holds data at offset. Calls come in order of offset and cover whole units of
// [PartAlignment], but for the part's last. The data is valid only during the call.
type WriteFunc = func(offset int64, data []byte) error

// PartReader gives back what a [PartWriter] took.
type PartReader interface {
	// Sizes returns the size of each part, by name.
	Sizes() map[string]int64
	// Extract writes the named parts over their targets, which already hold their bases. It may call WriteAt from
	// several goroutines.
	Extract(ctx context.Context, targets map[string]io.WriterAt) error
}

// Buffer is a target for [PartReader.Extract] in memory, as long as the part.
type Buffer []byte

func (b Buffer) WriteAt(data []byte, offset int64) (int, error) { return copy(b[offset:], data), nil }
