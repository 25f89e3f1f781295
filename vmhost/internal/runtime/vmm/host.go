//go:build linux

package vmm

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// CPUInfo returns a field of the first processor in /proc/cpuinfo.
func CPUInfo(field string) string {
	content, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(content)) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == field {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// HostCPU names the processor that a guest sees under KVM.
func HostCPU() string {
	return fmt.Sprintf("%s family %s model %s", CPUInfo("vendor_id"), CPUInfo("cpu family"), CPUInfo("model"))
}

// HostKind names what a snapshot made under KVM may depend on, beyond [HostCPU].
func HostKind() string {
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return fmt.Sprintf("stepping %s microcode %s kernel %s flags %s",
		CPUInfo("stepping"), CPUInfo("microcode"), bytes.TrimSpace(kernel), CPUInfo("flags"))
}

// BootID names this host until it next boots, when its kernel or hardware may be another.
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(bytes.TrimSpace(id))
}

// NewUID returns a user and group id for one machine: from a range that no
// account uses, and so wide that two machines hardly ever meet in it. Where a
// user namespace does not map that range, it returns nobody's.
func NewUID() int {
	const first, count, nobody = 1 << 30, 1 << 29, 65534
	if mapping, _ := os.ReadFile("/proc/self/uid_map"); !strings.Contains(string(mapping), "4294967295") {
		return nobody
	}
	return first + rand.IntN(count)
}

// Listen makes a socket whose path may be longer than a socket's name can be. Closing it leaves the file.
func Listen(path string) (*net.UnixListener, error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	short := fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: short})
	if err == nil {
		listener.SetUnlinkOnClose(false)
	}
	return listener, err
}

// Dial connects to a socket whose path may be long. It follows no link
// there: a jailed VMM owns the folder, and could point us at a socket of the host's.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return nil, fmt.Errorf("%s is not a socket", path)
	}
	return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d", fd))
}
