//go:build linux

package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

const (
	harmless = unix.MS_NOSUID | unix.MS_NODEV
	newRoot  = "/root"
	// sessionDisk holds the overlay's upper folder.
	sessionDisk = "/dev/vdb"
)

// boot takes the guest from its initramfs to the user's root file system: the
// template's read-only disk under the session's writable one.
func boot() error {
	for _, step := range []func() error{readDefaults, mountKernel, loadModules, mountRoot, switchRoot, mountRuntime, raiseLoopback, makeWorkload} {
		if err := step(); err != nil {
			return err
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
		mount{"proc", "/proc", "proc", harmless | unix.MS_NOEXEC, ""},
		mount{"sysfs", "/sys", "sysfs", harmless | unix.MS_NOEXEC, ""},
	)
}

// loadModules loads the initramfs's modules, whose names sort in the order they need.
func loadModules() error {
	paths, err := filepath.Glob("/modules/*.ko")
	if err != nil {
		return err
	}
	for _, path := range paths {
		module, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		// ENODEV is a driver for hardware that this machine lacks.
		if err := unix.InitModule(module, ""); err != nil && !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("load %s: %w", path, err)
		}
	}
	return os.RemoveAll("/modules")
}

// await returns what find does, once that is not empty. Devices appear a moment after their drivers.
func await(what string, find func() string) (string, error) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if found := find(); found != "" {
			return found, nil
		}
	}
	return "", fmt.Errorf("%s did not appear", what)
}

func ifExists(path string) string {
	if _, err := os.Stat(path); err != nil {
		return ""
	}
	return path
}

func mountRoot() error {
	disk, err := await("the writable disk", func() string { return ifExists(sessionDisk) })
	if err != nil {
		return err
	}
	err = mountAll(
		mount{"/dev/vda", "/template", "ext4", unix.MS_RDONLY, ""},
		// The disk's unwritten parts read as zeros already.
		mount{disk, "/session", "ext4", unix.MS_NOATIME, "noinit_itable,no_prefetch_block_bitmaps"},
	)
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll("/session/upper", 0o755), os.MkdirAll("/session/work", 0o755)); err != nil {
		return err
	}
	return mountAll(mount{"overlay", newRoot, "overlay", unix.MS_NOATIME, "lowerdir=/template,upperdir=/session/upper,workdir=/session/work,redirect_dir=on"})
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
	return errors.Join(unix.Chroot("."), os.Chdir("/"))
}

func mountRuntime() error {
	err := mountAll(
		mount{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=0620,ptmxmode=0666"},
		mount{"tmpfs", "/dev/shm", "tmpfs", harmless, "mode=1777,size=40%"},
		mount{"tmpfs", "/run", "tmpfs", harmless, "mode=0755,size=10%"},
		mount{"tmpfs", "/run/lock", "tmpfs", harmless, "mode=1777,size=4m"},
		mount{"cgroup2", cgroupRoot, "cgroup2", harmless | unix.MS_NOEXEC, ""},
	)
	return errors.Join(err,
		os.Symlink("/proc/self/fd", "/dev/fd"),
		os.Symlink("/proc/self/fd/0", "/dev/stdin"),
		os.Symlink("/proc/self/fd/1", "/dev/stdout"),
		os.Symlink("/proc/self/fd/2", "/dev/stderr"),
	)
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
