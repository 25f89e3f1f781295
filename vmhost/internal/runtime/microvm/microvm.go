//go:build linux

// Package microvm is the runtime whose instances are virtual machines. It knows their memory, drives and kernels,
// and leaves each VMM to a [Driver].
package microvm

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/berth-sh/berth/vmhost/internal/image"
	"github.com/berth-sh/berth/vmhost/internal/mirror"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/cgroup"
	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// The parts of a saved machine. Each is also a file of a base.
const (
	MemoryPart = "memory"
	DiskPart   = "disk" // also the file in a machine's folder
	StatePart  = "state"
)

// VacantFile, in a machine's folder, is behind each slot that has no volume.
const VacantFile = "vacant"

// Runtime is a [runtime.Runtime].
type Runtime struct {
	Driver
	Roots
	agent       []byte
	fingerprint string
}

// New returns a runtime whose guests have agent as their first program.
func New(driver Driver, agent []byte) *Runtime {
	fingerprint := fmt.Sprintf("%x %v %s", sha256.Sum256(agent), driver.Platform(), KernelArgs)
	return &Runtime{Driver: driver, agent: agent, fingerprint: fingerprint}
}

func (r *Runtime) Fingerprint() string { return r.fingerprint }

func (r *Runtime) Sweep(dir string) error { return cgroup.Host().Remove(dir) }

// Boot implements [runtime.Runtime]. Mounting replays the journal of a saved disk, which was never unmounted.
func (r *Runtime) Boot(ctx context.Context, spec runtime.Spec, files *runtime.Saved) (runtime.Instance, error) {
	kernel, err := PrepareKernel(spec.Root, spec.Dir, r.agent)
	if err != nil {
		return nil, err
	}
	if files == nil {
		err = image.MakeDisk(ctx, filepath.Join(spec.Dir, DiskPart), spec.Shape.DiskMiB)
	} else {
		err = restoreDisk(ctx, spec.Dir, *files, map[string]io.WriterAt{})
	}
	if err != nil {
		return nil, err
	}
	// The agent grows a saved file system to fill the disk.
	if err := os.Truncate(filepath.Join(spec.Dir, DiskPart), int64(spec.Shape.DiskMiB)<<20); err != nil {
		return nil, err
	}
	hardware, err := machineSpec(spec, devices.SlotBytes)
	if err != nil {
		return nil, err
	}
	m, err := r.Driver.Boot(ctx, hardware, kernel)
	if err != nil {
		return nil, err
	}
	return &Instance{Machine: m, spec: spec}, nil
}

func (r *Runtime) Start(ctx context.Context, spec runtime.Spec, from runtime.Saved) (runtime.Instance, error) {
	hardware, err := machineSpec(spec, 0)
	if err != nil {
		return nil, err
	}
	atRest := Snapshot{Memory: filepath.Join(from.Base, MemoryPart)}
	if from.Changes == nil {
		atRest.State, err = os.ReadFile(filepath.Join(from.Base, StatePart))
	} else {
		atRest.State = make([]byte, from.Changes.Sizes()[StatePart])
		atRest.Patch = func(ctx context.Context, memory io.WriterAt) error {
			return from.Changes.Extract(ctx, map[string]io.WriterAt{MemoryPart: memory})
		}
	}
	if err != nil {
		return nil, err
	}
	state := map[string]io.WriterAt{StatePart: runtime.Buffer(atRest.State)}
	if err := restoreDisk(ctx, spec.Dir, from, state); err != nil {
		return nil, err
	}
	m, err := r.Restore(ctx, hardware, atRest)
	if err != nil {
		return nil, err
	}
	return &Instance{Machine: m, spec: spec, base: from.Base}, nil
}

// SaveFiles implements [runtime.Runtime]. The disk is as a power cut would leave it.
func (r *Runtime) SaveFiles(_ context.Context, spec runtime.Spec, to runtime.PartWriter) error {
	disk, err := os.Open(filepath.Join(spec.Dir, DiskPart))
	if os.IsNotExist(err) {
		return runtime.ErrNoFiles
	}
	if err != nil {
		return err
	}
	defer disk.Close()
	return sparse.Walk(disk, to.Part(DiskPart, int64(spec.Shape.DiskMiB)<<20, nil))
}

// restoreDisk makes a saved machine's disk in dir. The same pass over any changes fills the other targets.
func restoreDisk(ctx context.Context, dir string, from runtime.Saved, targets map[string]io.WriterAt) error {
	disk, err := os.OpenFile(filepath.Join(dir, DiskPart), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer disk.Close()
	if from.Base == "" {
		err = disk.Truncate(from.Changes.Sizes()[DiskPart])
	} else {
		err = sparse.Copy(disk, filepath.Join(from.Base, DiskPart))
	}
	if err != nil {
		return fmt.Errorf("make the disk: %w", err)
	}
	if from.Changes == nil {
		return nil
	}
	targets[DiskPart] = disk
	return from.Changes.Extract(ctx, targets)
}

// machineSpec puts the mounts in their slots. The other slots share a sparse file of vacantBytes, which it makes.
func machineSpec(spec runtime.Spec, vacantBytes int64) (Spec, error) {
	vacant := filepath.Join(spec.Dir, VacantFile)
	if err := writeReadable(vacant, nil); err != nil {
		return Spec{}, err
	}
	if err := os.Truncate(vacant, vacantBytes); err != nil {
		return Spec{}, err
	}
	drives := []Drive{
		{Path: image.Image{Dir: spec.Root}.Root(), ReadOnly: true},
		{Path: filepath.Join(spec.Dir, DiskPart)},
	}
	for len(drives) < devices.DrivesWithSlots {
		drives = append(drives, Drive{Path: vacant, ReadOnly: len(drives) < devices.FirstWritableSlot})
	}
	var slots devices.Slots
	for _, mount := range spec.Mounts {
		slot, err := slots.Next(mount.ReadOnly)
		if err != nil {
			return Spec{}, err
		}
		drives[slot] = Drive{Path: mount.Path, ReadOnly: mount.ReadOnly}
	}
	return Spec{
		Dir: spec.Dir, Drives: drives,
		VCPUs: spec.Shape.VCPUs, MemoryMiB: spec.Shape.MemoryMiB, CPUPercent: spec.CPUPercent,
	}, nil
}

// writeReadable writes a file that a VMM which runs as another user can open, whatever the umask.
func writeReadable(path string, data []byte) error {
	if err := os.WriteFile(path, data, 0o600); err != nil {
		return err
	}
	return os.Chmod(path, 0o644)
}

// Roots is the [runtime.RootMaker] of every microVM, whatever its driver. A root is a read-only ext4, a kernel and
// its modules.
type Roots struct{}

func (Roots) RootFormat() string { return image.Ext4Format }

func (Roots) MakeRoot(_ context.Context, from runtime.Files, dir string) error {
	for _, name := range []string{image.KernelFile, image.ModulesFile} {
		if err := os.Link(filepath.Join(from.Dir, name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	// A build reads the built-in template's root in place of its image.
	err := os.Link(filepath.Join(from.Dir, image.LoadableFile), filepath.Join(dir, image.LoadableFile))
	if err != nil && !os.IsNotExist(err) {
		return err
	}
	return image.WriteExt4(image.Image{Dir: dir}.Root(), from.Tar)
}

// PrepareKernel returns the kernel of a root, with an initramfs that it writes in dir and whose first program is agent.
func PrepareKernel(root, dir string, agent []byte) (Kernel, error) {
	files := image.Image{Dir: root}
	initramfs, err := files.Initramfs(agent)
	if err != nil {
		return Kernel{}, fmt.Errorf("write initramfs: %w", err)
	}
	kernel := Kernel{Path: files.Kernel(), Initramfs: filepath.Join(dir, "initramfs")}
	return kernel, writeReadable(kernel.Initramfs, initramfs)
}

// Instance is a [runtime.Instance].
type Instance struct {
	Machine
	spec runtime.Spec
	base string // the folder that it was started from, or empty if it was booted

	mirrors []*mirror.Mirror // of its writable drives, from the first checkpoint on
}

func (i *Instance) LimitCPU(percent int) error { return cgroup.Host().LimitCPU(i.spec.Dir, percent) }

// SaveMounts has nothing to do: the guest writes to their files itself.
func (*Instance) SaveMounts(context.Context) error { return nil }

// KeepFiles has nothing to do, for the same reason.
func (*Instance) KeepFiles(context.Context) error { return nil }

func (i *Instance) Save(ctx context.Context, to runtime.PartWriter) error {
	capture := func(changed runtime.WriteFunc) ([]byte, error) { return i.Capture(ctx, changed) }
	return i.save(filepath.Join(i.spec.Dir, DiskPart), to, capture)
}

// save writes the parts. capture is as [Machine.Capture].
func (i *Instance) save(diskPath string, to runtime.PartWriter, capture func(runtime.WriteFunc) ([]byte, error)) error {
	disk, err := os.Open(diskPath)
	if err != nil {
		return err
	}
	defer disk.Close()
	var baseMemory, baseDisk io.ReaderAt
	var alsoWalked []*os.File // a hole in the disk is a change where the base has data
	if i.base != "" {
		memoryFile, err := os.Open(filepath.Join(i.base, MemoryPart))
		if err != nil {
			return err
		}
		defer memoryFile.Close()
		diskFile, err := os.Open(filepath.Join(i.base, DiskPart))
		if err != nil {
			return err
		}
		defer diskFile.Close()
		baseMemory, baseDisk = memoryFile, diskFile
		alsoWalked = append(alsoWalked, diskFile)
	}

	shape := i.spec.Shape
	state, err := capture(to.Part(MemoryPart, int64(shape.MemoryMiB)<<20, baseMemory))
	if err != nil {
		return fmt.Errorf("capture memory: %w", err)
	}
	if err := sparse.Walk(disk, to.Part(DiskPart, int64(shape.DiskMiB)<<20, baseDisk), alsoWalked...); err != nil {
		return fmt.Errorf("capture the disk: %w", err)
	}
	return to.Part(StatePart, int64(len(state)), nil)(0, state)
}
