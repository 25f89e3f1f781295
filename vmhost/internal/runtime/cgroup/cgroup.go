//go:build linux

// Package cgroup confines each machine's processes on the host, under version 1 or 2.
package cgroup

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Parent holds the cgroups of all machines on the host, and stays.
	Parent = "berth-machines"
	// spareThreads is what a VMM may run beside its vCPUs. QEMU keeps up to 64 for disks.
	spareThreads = 96
	// spareMiB is the VMM's own memory, and the kernel's on its behalf.
	spareMiB = 384
	// leaveTimeout bounds the wait for a killed process to leave its cgroup.
	leaveTimeout = 30 * time.Second
)

var controllers = []string{"cpu", "memory", "pids"}

// Tree is where cgroups are mounted.
type Tree struct {
	Root    string
	Version int
}

// Host takes a host that mounts both versions for version 1, which then has the controllers.
func Host() Tree {
	const root = "/sys/fs/cgroup"
	var stat unix.Statfs_t
	if unix.Statfs(root, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC {
		return Tree{root, 2}
	}
	return Tree{root, 1}
}

// Name returns the cgroup of the machine with that folder, in the few characters that Firecracker's jailer allows.
func Name(dir string) string {
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	sum := sha256.Sum256([]byte(dir))
	return hex.EncodeToString(sum[:12])
}

// hierarchy returns the top folder of a controller.
func (t Tree) hierarchy(controller string) string {
	if t.Version == 2 {
		return t.Root
	}
	return filepath.Join(t.Root, controller)
}

// Folder returns where a controller has the cgroup of the machine with that folder.
func (t Tree) Folder(controller, dir string) string {
	return filepath.Join(t.hierarchy(controller), Parent, Name(dir))
}

// Check returns nil if this process can confine machines, and otherwise the fix.
func (t Tree) Check() error {
	offered, _ := os.ReadFile(filepath.Join(t.Root, "cgroup.controllers")) // version 1 has no such file
	for _, controller := range controllers {
		if t.Version == 2 && !slices.Contains(strings.Fields(string(offered)), controller) {
			return fmt.Errorf("the cgroup controller %s is missing: enable it in %s", controller, t.Root)
		}
		if err := unix.Access(t.hierarchy(controller), unix.W_OK); err != nil {
			return fmt.Errorf("no cgroup can be made in %s (%w): run as root, with it mounted writable",
				t.hierarchy(controller), err)
		}
	}
	return nil
}

// Prepare makes Parent, with every controller on for its children.
func (t Tree) Prepare() error {
	if err := t.Check(); err != nil {
		return err
	}
	if t.Version == 2 {
		if err := t.delegate(); err != nil {
			return err
		}
	}
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host) // cannot fail
	return t.limitParent(int64(host.Totalram)*int64(host.Unit), HostThreads())
}

// HostThreads returns how many threads the host can number.
func HostThreads() int {
	const usual = 32768
	content, _ := os.ReadFile("/proc/sys/kernel/pid_max")
	most, _ := strconv.Atoi(strings.TrimSpace(string(content)))
	return max(most, usual)
}

// limitParent keeps a tenth of the memory and a quarter of the threads from all machines together, whose own
// limits may add up to more than there is. A lower limit that an operator has set stays.
func (t Tree) limitParent(memory int64, threads int) error {
	for file, most := range map[string]int64{t.memoryFile(): memory / 10 * 9, "pids.max": int64(threads) / 4 * 3} {
		controller, _, _ := strings.Cut(file, ".")
		folder := filepath.Join(t.hierarchy(controller), Parent)
		if err := os.MkdirAll(folder, 0o755); err != nil {
			return err
		}
		content, _ := os.ReadFile(filepath.Join(folder, file))
		if limit, err := strconv.ParseInt(strings.TrimSpace(string(content)), 10, 64); err == nil && limit <= most {
			continue
		}
		if err := write(folder, file, strconv.FormatInt(most, 10)); err != nil {
			return err
		}
	}
	return nil
}

func (t Tree) memoryFile() string {
	if t.Version == 1 {
		return "memory.limit_in_bytes"
	}
	return "memory.max"
}

func (t Tree) quotaFile() string {
	if t.Version == 1 {
		return "cpu.cfs_quota_us"
	}
	return "cpu.max"
}

// quota is in microseconds of the usual 100 ms.
func quota(percent int) string { return strconv.Itoa(percent * 1000) }

func (t Tree) delegate() error {
	for _, dir := range []string{t.Root, filepath.Join(t.Root, Parent)} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := write(dir, "cgroup.subtree_control", "+"+strings.Join(controllers, " +")); err != nil {
			return fmt.Errorf("%w: in a container, use the host's cgroup namespace", err)
		}
	}
	return nil
}

// Size is what a machine's limits follow from. CPUPercent, unless zero, is a cap, where 100 is one core.
// Threads is how many it may have on the host beyond those of a VMM.
type Size struct{ VCPUs, MemoryMiB, CPUPercent, Threads int }

// Limits returns a machine's limits, as FILE=VALUE. Memory counts twice, because
// the base and each capture pass through the page cache.
func (t Tree) Limits(size Size) []string {
	limits := []string{
		fmt.Sprintf("%s=%d", t.memoryFile(), int64(2*size.MemoryMiB+spareMiB)<<20),
		fmt.Sprintf("pids.max=%d", size.VCPUs+spareThreads+size.Threads),
	}
	if size.CPUPercent > 0 {
		limits = append(limits, t.quotaFile()+"="+quota(size.CPUPercent))
	}
	return limits
}

// Make makes the cgroup of the machine with that folder, after Prepare, and returns its folder in each hierarchy.
func (t Tree) Make(dir string, size Size) (folders []string, err error) {
	for _, limit := range t.Limits(size) {
		file, value, _ := strings.Cut(limit, "=")
		controller, _, _ := strings.Cut(file, ".")
		folder := t.Folder(controller, dir)
		if err := os.MkdirAll(folder, 0o755); err != nil {
			return nil, err
		}
		if err := write(folder, file, value); err != nil {
			return nil, err
		}
		folders = append(folders, folder)
	}
	return slices.Compact(folders), nil
}

// ForbidSwap comes after Make, for a guest that has no fixed memory and would otherwise go on growing there.
func (t Tree) ForbidSwap(dir string) error {
	folder := t.Folder("memory", dir)
	file := "memory.swap.max"
	if t.Version == 1 {
		file = "memory.swappiness"
	}
	if _, err := os.Stat(filepath.Join(folder, file)); errors.Is(err, fs.ErrNotExist) {
		return nil // the kernel has no swap
	}
	return write(folder, file, "0")
}

// Confine is Make, and moves the machine's process there. That makes the kernel wait some 10 ms.
func (t Tree) Confine(dir string, size Size, pid int) error {
	folders, err := t.Make(dir, size)
	if err != nil {
		return err
	}
	for _, folder := range folders {
		if err := write(folder, "cgroup.procs", strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return nil
}

// LimitCPU changes the cap of the confined machine with that folder.
func (t Tree) LimitCPU(dir string, percent int) error {
	capped := t.Folder("cpu", dir)
	if err := os.MkdirAll(capped, 0o755); err != nil {
		return err
	}
	if err := write(capped, t.quotaFile(), quota(percent)); err != nil {
		return err
	}
	// Under version 1, a machine that had no cap is outside that hierarchy. It may fork while it is being moved.
	const mostRounds = 100
	for range mostRounds {
		inside := members(capped)
		outside := slices.DeleteFunc(members(t.Folder("pids", dir)), func(pid int) bool {
			return slices.Contains(inside, pid)
		})
		if len(outside) == 0 {
			return nil
		}
		for _, pid := range outside {
			if err := write(capped, "cgroup.procs", strconv.Itoa(pid)); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	return errors.New("the machine starts processes faster than they can be capped")
}

// members returns the processes of a cgroup, or none if there is no such cgroup.
func members(folder string) (pids []int) {
	content, _ := os.ReadFile(filepath.Join(folder, "cgroup.procs"))
	for member := range strings.FieldsSeq(string(content)) {
		// A process in another PID namespace is listed as 0.
		if pid, _ := strconv.Atoi(member); pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}

func write(folder, file, value string) error {
	return os.WriteFile(filepath.Join(folder, file), []byte(value), 0o644)
}

// OutOfMemory reports whether a process of the machine with that folder was killed for passing its limit.
func (t Tree) OutOfMemory(dir string) bool {
	file := "memory.events"
	if t.Version == 1 {
		file = "memory.oom_control"
	}
	counts, _ := os.ReadFile(filepath.Join(t.Folder("memory", dir), file)) // a machine may have no cgroup
	_, kills, found := strings.Cut(string(counts), "\noom_kill ")
	return found && !strings.HasPrefix(kills, "0")
}

// Remove deletes the cgroup of the machine with that folder, if there is one, and kills what is still in it.
func (t Tree) Remove(dir string) error {
	var failures []error
	for _, controller := range controllers {
		failures = append(failures, remove(t.Folder(controller, dir)))
	}
	return errors.Join(failures...)
}

func remove(folder string) error {
	for deadline := time.Now().Add(leaveTimeout); ; time.Sleep(5 * time.Millisecond) {
		if _, err := os.Stat(folder); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		for _, pid := range members(folder) {
			_ = unix.Kill(pid, unix.SIGKILL) // fails only if it has ended
		}
		switch err := unix.Rmdir(folder); {
		case err == nil || errors.Is(err, unix.ENOENT):
			return nil
		case !errors.Is(err, unix.EBUSY) || time.Now().After(deadline):
			return fmt.Errorf("remove the cgroup %s: %w", folder, err)
		}
	}
}
