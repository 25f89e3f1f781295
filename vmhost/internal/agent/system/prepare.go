//go:build linux

package system

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// NoSUIDOrDevices is the flags for a mount that others than root fill.
const NoSUIDOrDevices = unix.MS_NOSUID | unix.MS_NODEV

// Mount makes the folder target if need be.
func Mount(source, target, kind string, flags uintptr, options string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s: %w", target, err)
	}
	return nil
}

// Prepare comes once the user's root is in place, with /dev, /proc and /sys. It adds what every guest has.
func Prepare() error {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return err
	}
	memory := info.Totalram * uint64(info.Unit)
	for _, inMemory := range []struct {
		path, mode string
		bytes      uint64
	}{
		{"/dev/shm", "1777", memory * 4 / 10},
		{"/run", "0755", memory / 10},
		{"/run/lock", "1777", 4 << 20},
		// Secrets reach no disk, and stay writable when the root does not.
		{guest.SecretsFolder, "0755", 32 << 20},
		{guest.SessionFolder, "0755", 1 << 20},
	} {
		options := fmt.Sprintf("mode=%s,size=%d", inMemory.mode, inMemory.bytes)
		if err := Mount("tmpfs", inMemory.path, "tmpfs", NoSUIDOrDevices, options); err != nil {
			return err
		}
	}
	if err := makeWorkload(); err != nil {
		return err
	}
	return raiseLoopback()
}

// Await waits for a minute at most.
func Await(what string, there func() bool) error {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if there() {
			return nil
		}
	}
	return fmt.Errorf("%s did not appear", what)
}

// Exists reports whether a path leads to anything.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
