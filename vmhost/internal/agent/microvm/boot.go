//go:build linux

// Package microvm sets the agent up as the first process of a microVM. It mounts the root file system, finds the
// link, intercepts the network, keeps process trees in cgroups, and reaps orphans.
package microvm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

const (
	noSUIDOrDevices = unix.MS_NOSUID | unix.MS_NODEV
	newRoot         = "/root"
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
	steps := []func() error{mountKernel, loadModules, mountRoot, switchRoot, mountRuntime, raiseLoopback, makeWorkload}
	for _, step := range steps {
		if err := step(); err != nil {
			return fmt.Errorf("boot: %w", err)
		}
	}
	return unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1 << 16, Max: 1 << 20})
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s: %w", m.target, err)
		}
	}
	return nil
}

func mountKernel() error {
	return mountAll(
		mount{"devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=0755"},
		mount{"proc", "/proc", "proc", noSUIDOrDevices | unix.MS_NOEXEC, ""},
		mount{"sysfs", "/sys", "sysfs", noSUIDOrDevices | unix.MS_NOEXEC, ""},
	)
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

// await waits for a minute at most. Devices appear a moment after their drivers.
func await(what string, there func() bool) error {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if there() {
			return nil
		}
	}
	return fmt.Errorf("%s did not appear", what)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func mountRoot() error {
	if err := await("the writable disk", func() bool { return exists(sessionDisk) }); err != nil {
		return err
	}
	err := mountAll(
		mount{"/dev/vda", "/template", "ext4", unix.MS_RDONLY, ""},
		mount{sessionDisk, "/session", "ext4", unix.MS_NOATIME, sparseDisk},
	)
	if err != nil {
		return err
	}
	for _, folder := range []string{"/session/upper", "/session/work"} {
		if err := os.MkdirAll(folder, 0o755); err != nil {
			return err
		}
	}
	const layers = "lowerdir=/template,upperdir=/session/upper,workdir=/session/work,redirect_dir=on"
	return mountAll(mount{"overlay", newRoot, "overlay", unix.MS_NOATIME, layers})
}

func switchRoot() error {
	for _, path := range []string{"/dev", "/proc", "/sys"} {
		if err := mountAll(mount{source: path, target: newRoot + path, flags: unix.MS_MOVE}); err != nil {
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

func mountRuntime() error {
	for name, target := range map[string]string{"fd": "fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"} {
		if err := os.Symlink("/proc/self/"+target, "/dev/"+name); err != nil {
			return err
		}
	}
	return mountAll(
		mount{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=0620,ptmxmode=0666"},
		mount{"tmpfs", "/dev/shm", "tmpfs", noSUIDOrDevices, "mode=1777,size=40%"},
		mount{"tmpfs", "/run", "tmpfs", noSUIDOrDevices, "mode=0755,size=10%"},
		mount{"tmpfs", "/run/lock", "tmpfs", noSUIDOrDevices, "mode=1777,size=4m"},
		mount{"cgroup2", cgroupRoot, "cgroup2", noSUIDOrDevices | unix.MS_NOEXEC, ""},
		// Secrets reach no disk, and stay writable when the root does not.
		mount{"tmpfs", guest.SecretsFolder, "tmpfs", noSUIDOrDevices, "mode=0755,size=32m"},
	)
}
