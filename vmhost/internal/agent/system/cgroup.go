//go:build linux

package system

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// Cgroup is the path of a control group, and an agent.Tree.
type Cgroup string

const (
	cgroupRoot = "/sys/fs/cgroup"
	// AgentReserve is the memory that the workload may not take.
	AgentReserve = 24 << 20
)

// Workload holds a group for each process tree. The agent stays outside it,
// so it keeps memory, pids and a share of CPU whatever they do.
// Only [ShowOnlyWorkload] changes its path.
var Workload Cgroup = cgroupRoot + "/berth"

// CgroupOf returns the group of a process tree.
func CgroupOf(key guest.Key) Cgroup {
	return Workload + Cgroup("/"+strconv.FormatUint(uint64(key), 10))
}

func mountCgroups() error {
	return Mount("cgroup2", cgroupRoot, "cgroup2", NoSUIDOrDevices|unix.MS_NOEXEC, "")
}

func makeWorkload() error {
	if err := mountCgroups(); err != nil {
		return err
	}
	if err := Cgroup(cgroupRoot).Write("cgroup.subtree_control", "+cpu +memory +pids"); err != nil {
		return err
	}
	if err := os.Mkdir(string(Workload), 0o755); err != nil {
		return err
	}
	return Workload.Write("cgroup.subtree_control", "+memory")
}

// Write sets one of the group's files.
func (c Cgroup) Write(file, value string) error {
	setting, err := open(filepath.Join(string(c), file), os.O_WRONLY)
	if err != nil {
		return err
	}
	defer setting.Close()
	_, err = setting.WriteString(value)
	return err
}

// Number returns the number that follows label in a file, or zero.
func (c Cgroup) Number(file, label string) int64 {
	content, _ := os.ReadFile(filepath.Join(string(c), file))
	for line := range strings.Lines(string(content)) {
		if value, found := strings.CutPrefix(line, label); found {
			n, _ := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
			return n
		}
	}
	return 0
}

func (c Cgroup) Members() (pids []int) {
	content, _ := os.ReadFile(filepath.Join(string(c), "cgroup.procs"))
	for field := range strings.FieldsSeq(string(content)) {
		pid, _ := strconv.Atoi(field)
		pids = append(pids, pid)
	}
	return pids
}

func (c Cgroup) PeakMemory() int64 { return c.Number("memory.peak", "") }

func (c Cgroup) OutOfMemory() bool { return c.Number("memory.events", "oom_kill ") > 0 }

func (c Cgroup) CPU() time.Duration {
	return time.Duration(c.Number("cpu.stat", "usage_usec ")) * time.Microsecond
}

func (c Cgroup) Kill() {
	_ = c.Write("cgroup.kill", "1") // fails only once the group is gone
}

func (*System) Prune(wanted func(guest.Key) bool) {
	entries, _ := os.ReadDir(string(Workload))
	for _, entry := range entries {
		if key, err := strconv.ParseUint(entry.Name(), 10, 64); err == nil && !wanted(guest.Key(key)) {
			_ = unix.Rmdir(string(CgroupOf(guest.Key(key)))) // refused while it has members
		}
	}
}
