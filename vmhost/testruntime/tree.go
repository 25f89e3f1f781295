//go:build linux

package testruntime

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// tree is the living processes of one namespace, and an agent.Tree. An ordinary user has no cgroups for that.
type tree struct {
	kind, link string // the name and the target of a link in /proc/PID/ns

	mu    sync.Mutex
	ticks map[int]int // the CPU time of each process, when it was last seen
}

func newTree(kind string, namespace *os.File) *tree {
	var stat unix.Stat_t
	_ = unix.Fstat(int(namespace.Fd()), &stat) // cannot fail for an open file
	return &tree{kind: kind, link: fmt.Sprintf("%s:[%d]", kind, stat.Ino), ticks: map[int]int{}}
}

func (t *tree) Members() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if link, _ := os.Readlink("/proc/" + entry.Name() + "/ns/" + t.kind); link == t.link {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

// Kill stops them all first, so that none sees another die.
func (t *tree) Kill() {
	t.stop()
	for pids := t.Members(); len(pids) > 0; pids = t.Members() {
		for _, pid := range pids {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
		time.Sleep(time.Millisecond)
	}
}

// stop stops parents before their children, so that no shell sees its job stopped. It returns those that were running.
func (t *tree) stop() (stopped []int) {
	for more := true; more; {
		more = false
		for _, pid := range t.Members() {
			if !running(pid) {
				continue
			}
			more = true // it may have forked meanwhile
			stopped = append(stopped, pid)
			for running(pid) {
				_ = unix.Kill(pid, unix.SIGSTOP)
				time.Sleep(200 * time.Microsecond)
			}
		}
	}
	return stopped
}

// statFields returns what /proc says of a process, from its state on, or nil.
func statFields(pid int) []string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])) // its name may hold anything
}

func running(pid int) bool {
	fields := statFields(pid)
	return len(fields) > 0 && !strings.Contains("TZX", fields[0])
}

// CPU misses what a process used after the last call before its end.
func (t *tree) CPU() (total time.Duration) {
	const userField, systemField, tick = 11, 12, 10 * time.Millisecond
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, pid := range t.Members() {
		if fields := statFields(pid); len(fields) > systemField {
			user, _ := strconv.Atoi(fields[userField])
			system, _ := strconv.Atoi(fields[systemField])
			t.ticks[pid] = user + system
		}
	}
	for _, ticks := range t.ticks {
		total += time.Duration(ticks) * tick
	}
	return total
}

func (*tree) PeakMemory() int64 { return 0 }
func (*tree) OutOfMemory() bool { return false }
