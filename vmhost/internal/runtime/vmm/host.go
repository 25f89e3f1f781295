//go:build linux

package vmm

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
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

// WithShortPath calls use with another name for path that fits a Unix socket's 107 bytes.
func WithShortPath[T any](path string, use func(short string) (T, error)) (T, error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		var none T
		return none, err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}
