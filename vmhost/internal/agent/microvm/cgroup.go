//go:build linux

package microvm

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// cgroup is the path of a control group, and an agent.Tree.
type cgroup string

const (
	cgroupRoot   = "/sys/fs/cgroup"
	agentReserve = 24 << 20
)

// workload holds a group for each process tree. The agent stays outside it,
// so it keeps memory, pids and a share of CPU whatever they do.
const workload cgroup = cgroupRoot + "/berth"

func cgroupOf(key guest.Key) cgroup {
	return workload + cgroup("/"+strconv.FormatUint(uint64(key), 10))
}

func makeWorkload() error {
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return err
	}
	// One huge request then ends as many small ones do, as out of memory, and not in a way of the program's own.
	if err := os.WriteFile("/proc/sys/vm/overcommit_memory", []byte("1"), 0); err != nil {
		return err
	}
	if err := cgroup(cgroupRoot).write("cgroup.subtree_control", "+cpu +memory +pids"); err != nil {
		return err
	}
	if err := os.Mkdir(string(workload), 0o755); err != nil {
		return err
	}
	if err := workload.write("cgroup.subtree_control", "+memory"); err != nil {
		return err
	}
	return workload.write("memory.max", strconv.FormatUint(system.Freeram*uint64(system.Unit)-agentReserve, 10))
}

func (c cgroup) write(file, value string) error {
	return os.WriteFile(filepath.Join(string(c), file), []byte(value), 0)
}

// number returns the number that follows label in a file, or zero.
func (c cgroup) number(file, label string) int64 {
	content, _ := os.ReadFile(filepath.Join(string(c), file))
	for line := range strings.Lines(string(content)) {
		if value, found := strings.CutPrefix(line, label); found {
			n, _ := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
			return n
		}
	}
	return 0
}

func (c cgroup) Members() (pids []int) {
	content, _ := os.ReadFile(filepath.Join(string(c), "cgroup.procs"))
	for field := range strings.FieldsSeq(string(content)) {
		pid, _ := strconv.Atoi(field)
		pids = append(pids, pid)
	}
	return pids
}

func (c cgroup) PeakMemory() int64 { return c.number("memory.peak", "") }

func (c cgroup) OutOfMemory() bool { return c.number("memory.events", "oom_kill ") > 0 }

func (c cgroup) CPU() time.Duration {
	return time.Duration(c.number("cpu.stat", "usage_usec ")) * time.Microsecond
}

// dropCache drops most of a large cache of files that were used only once. They are
// on a disk, and a snapshot would otherwise hold them a second time as memory.
func (c cgroup) dropCache() {
	const large, kept = 32 << 20, 8 << 20
	if cached := c.number("memory.stat", "inactive_file "); cached > large {
		_ = c.write("memory.reclaim", strconv.FormatInt(cached-kept, 10)) // it fails if it got less
	}
}

func (c cgroup) Kill() {
	_ = c.write("cgroup.kill", "1") // fails only once the group is gone
}

func (*system) Prune(wanted func(guest.Key) bool) {
	entries, _ := os.ReadDir(string(workload))
	for _, entry := range entries {
		if key, err := strconv.ParseUint(entry.Name(), 10, 64); err == nil && !wanted(guest.Key(key)) {
			_ = unix.Rmdir(string(cgroupOf(guest.Key(key)))) // refused while it has members
		}
	}
}
