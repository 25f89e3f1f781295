//go:build linux

package gvisor

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent/system"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

const (
	// fastestGrowth, in bytes a second, says how soon the free memory could be gone, and so when to look again.
	fastestGrowth             = 2 << 30
	shortestWait, longestWait = 20 * time.Millisecond, time.Second
	// victimTimeout is how long a killed process gets to give its memory back, before the next is chosen.
	victimTimeout = 2 * time.Second
)

// memoryLimit does the work of Linux's killer of processes. gVisor shows the session's size, and lets the guest
// pass it. A guest that outruns or disables this meets the limit of the host's cgroup, which ends the sandbox.
type memoryLimit struct {
	total int64 // fixed at construction

	mu       sync.Mutex
	trees    map[guest.Key]*tree
	mostUsed int64
}

// tree is an [agent.Tree]. gVisor's cgroups note neither peaks nor kills.
type tree struct {
	system.Cgroup
	peak   atomic.Int64
	killed atomic.Bool
}

func (t *tree) PeakMemory() int64 { return t.peak.Load() }

func (t *tree) OutOfMemory() bool { return t.killed.Load() }

// watchMemory watches for as long as the guest lives.
func watchMemory() *memoryLimit {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // cannot fail
	m := &memoryLimit{total: int64(info.Totalram), trees: map[guest.Key]*tree{}}
	go func() {
		for {
			time.Sleep(m.check())
		}
	}()
	return m
}

func (m *memoryLimit) newTree(key guest.Key) *tree {
	t := &tree{Cgroup: system.CgroupOf(key)}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.trees[key] = t
	return t
}

// forget drops the trees that have been pruned.
func (m *memoryLimit) forget(wanted func(guest.Key) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.trees, func(key guest.Key, t *tree) bool {
		return !wanted(key) && !system.Exists(string(t.Cgroup))
	})
}

// notePeak takes in what a tree, unless nil, has had at some time.
func (m *memoryLimit) notePeak(t *tree, bytes int64) {
	bytes = min(bytes, m.total) // gVisor calls the untouched pages around a used one resident too
	m.mu.Lock()
	defer m.mu.Unlock()
	m.mostUsed = max(m.mostUsed, bytes)
	if t != nil {
		t.peak.Store(max(t.peak.Load(), bytes))
	}
}

func (m *memoryLimit) peak() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.mostUsed
}

// check kills a process if memory has run out, and returns how long the next check can wait.
func (m *memoryLimit) check() time.Duration {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // cannot fail
	m.notePeak(nil, int64(info.Totalram-info.Freeram))
	if spare := int64(info.Freeram) - system.AgentReserve; spare > 0 {
		return min(max(time.Duration(spare>>10)*time.Second/(fastestGrowth>>10), shortestWait), longestWait)
	}
	// That figure is cheap, but lags behind what processes have freed, and counts what could be read again.
	if anonymousBytes() > int64(info.Totalram)-system.AgentReserve {
		m.killLargest()
	}
	return shortestWait
}

// anonymousBytes returns the memory that only its owners can free: that of processes, and files in memory.
func anonymousBytes() (bytes int64) {
	table, _ := os.ReadFile("/proc/meminfo")
	_, line, _ := strings.Cut(string(table), "AnonPages:")
	_, _ = fmt.Sscan(line, &bytes) // root may have hidden the file
	return bytes << 10
}

// residentBytes is zero for a process that has ended.
func residentBytes(pid int) int64 {
	var size, resident int64
	pages, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	_, _ = fmt.Sscan(string(pages), &size, &resident)
	return resident * int64(os.Getpagesize())
}

func (m *memoryLimit) killLargest() {
	m.mu.Lock()
	trees := slices.Collect(maps.Values(m.trees))
	m.mu.Unlock()
	var victim int
	var victimTree *tree
	var largest int64
	for _, t := range trees {
		var total int64
		for _, pid := range t.Members() {
			size := residentBytes(pid)
			total += size
			if size > largest {
				victim, victimTree, largest = pid, t, size
			}
		}
		m.notePeak(t, total)
	}
	if victimTree == nil {
		return
	}
	victimTree.killed.Store(true)
	_ = unix.Kill(victim, unix.SIGKILL) // it may have ended by itself
	for deadline := time.Now().Add(victimTimeout); residentBytes(victim) > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}
