//go:build linux

// Package microvm sets the agent up as the first process of a microVM. It mounts the root file system, finds the
// link, and intercepts the network.
package microvm

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/berth-sh/berth/vmhost/internal/agent/system"
	"github.com/berth-sh/berth/vmhost/internal/ext4"

	"golang.org/x/sys/unix"
)

const (
	newRoot = "/root"
	// sessionDisk holds the overlay's upper folder.
	sessionDisk = "/dev/vdb"
	// sparseDisk is the options for a disk whose unwritten parts read as zeros already.
	sparseDisk = "noinit_itable,no_prefetch_block_bitmaps"
)

// Boot takes the guest from its initramfs to the user's root file system: the
// template's read-only disk under the session's writable one.
func Boot() error {
	if os.Getpid() != 1 {
		return errors.New("this program is the init process of a Berth guest, and runs nowhere else")
	}
	steps := []func() error{
		mountKernel, suspendModuleLoading, loadModules, mountRoot, mountStores, switchRoot, mountDevices,
		makeDeviceNodes, system.Prepare, system.ShowOnlyWorkload, limitMemory, shareMounts,
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return fmt.Errorf("boot: %w", err)
		}
	}
	return unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1 << 16, Max: 1 << 20})
}

func mountKernel() error {
	if err := system.Mount("devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=0755"); err != nil {
		return err
	}
	if err := system.Mount("proc", "/proc", "proc", system.NoSUIDOrDevices|unix.MS_NOEXEC, ""); err != nil {
		return err
	}
	return system.Mount("sysfs", "/sys", "sysfs", system.NoSUIDOrDevices|unix.MS_NOEXEC, "")
}

// loadModules loads the initramfs's modules, whose names sort in the order they need.
func loadModules() error {
	paths, _ := filepath.Glob("/modules/*.ko") // fails only for a bad pattern
	for _, path := range paths {
		module, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		// ENODEV is a driver for hardware that this machine lacks.
		err = unix.InitModule(module, "")
		if err != nil && !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("load %s: %w", path, err)
		}
	}
	return os.RemoveAll("/modules")
}

func mountRoot() error {
	if err := system.Await("the writable disk", func() bool { return system.Exists(sessionDisk) }); err != nil {
		return err
	}
	if err := system.Mount("/dev/vda", "/template", "ext4", unix.MS_RDONLY, ""); err != nil {
		return err
	}
	if err := growDisk(); err != nil {
		return fmt.Errorf("grow the disk: %w", err)
	}
	if err := system.Mount(sessionDisk, "/session", "ext4", unix.MS_NOATIME, sparseDisk); err != nil {
		return err
	}
	for _, folder := range []string{"/session/upper", "/session/work"} {
		if err := os.MkdirAll(folder, 0o755); err != nil {
			return err
		}
	}
	const layers = "lowerdir=/template,upperdir=/session/upper,workdir=/session/work,redirect_dir=on"
	return system.Mount("overlay", newRoot, "overlay", unix.MS_NOATIME, layers)
}

// growDisk makes the file system fill the session's disk, after a resize.
func growDisk() error {
	disk, err := os.OpenFile(sessionDisk, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer disk.Close()
	size, err := disk.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if grows, err := ext4.CanGrow(disk, size); err != nil || !grows {
		return err
	}
	// This replays the journal, and leaves it empty.
	if err := system.Mount(sessionDisk, "/session", "ext4", unix.MS_NOATIME, sparseDisk); err != nil {
		return err
	}
	if err := unix.Unmount("/session", 0); err != nil {
		return err
	}
	if err := ext4.Grow(disk, size); err != nil {
		return err
	}
	return disk.Sync()
}

func switchRoot() error {
	for _, path := range []string{"/dev", "/proc", "/sys"} {
		if err := system.Mount(path, newRoot+path, "", unix.MS_MOVE, ""); err != nil {
			return err
		}
	}
	if err := os.Chdir(newRoot); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return fmt.Errorf("move the root: %w", err)
	}
	if err := unix.Chroot("."); err != nil {
		return err
	}
	return os.Chdir("/")
}

func mountDevices() error {
	for name, target := range map[string]string{"fd": "fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"} {
		if err := os.Symlink("/proc/self/"+target, "/dev/"+name); err != nil {
			return err
		}
	}
	err := system.Mount("mqueue", "/dev/mqueue", "mqueue", system.NoSUIDOrDevices|unix.MS_NOEXEC, "")
	if err != nil && !errors.Is(err, unix.ENODEV) { // a kernel of the user's own may lack it
		return err
	}
	return system.Mount("devpts", "/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "gid=5,mode=0620,ptmxmode=0666")
}

// shareMounts lets mounts propagate between namespaces, as systemd does and container engines expect.
func shareMounts() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "") }

// limitMemory keeps some for the agent, whatever the workload does.
func limitMemory() error {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return err
	}
	// One huge request then ends as many small ones do, as out of memory, and not in a way of the program's own.
	if err := os.WriteFile("/proc/sys/vm/overcommit_memory", []byte("1"), 0); err != nil {
		return err
	}
	// For huge pages Linux would hold back more than the reserve, which the agent could then not use.
	if err := os.WriteFile("/proc/sys/vm/min_free_kbytes", []byte("4096"), 0); err != nil {
		return err
	}
	free := info.Freeram * uint64(info.Unit)
	return system.Workload.Write("memory.max", strconv.FormatUint(free-system.AgentReserve, 10))
}
