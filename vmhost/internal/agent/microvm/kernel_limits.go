//go:build linux

package microvm

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent/system"
)

// raiseKernelLimits lifts the bounds that Linux derives from a small machine's memory, or keeps low for a shared one.
// What they count is charged to the workload's cgroup, so the session's own limits still hold.
func raiseKernelLimits() {
	setKernel(map[string]string{
		"fs/aio-max-nr":                 "1048576",
		"fs/epoll/max_user_watches":     "1048576",
		"fs/file-max":                   "4194304",
		"fs/inotify/max_queued_events":  "65536",
		"fs/inotify/max_user_instances": "8192",
		"fs/inotify/max_user_watches":   "1048576",
		"fs/pipe-user-pages-soft":       "0",
		"kernel/pid_max":                "4194304",
		"kernel/threads-max":            "131072",
		"net/core/rmem_max":             "8388608",
		"net/core/wmem_max":             "8388608",
		"net/ipv4/ping_group_range":     "0 2147483647",
		"vm/max_map_count":              "1048576",
	})
	for _, resource := range []int{unix.RLIMIT_NPROC, unix.RLIMIT_SIGPENDING} {
		system.Complain("higher limit", unix.Setrlimit(resource, &unix.Rlimit{Cur: 65536, Max: 65536}))
	}
}

// setKernel writes files below /proc/sys. A kernel of the user's own may lack some.
func setKernel(values map[string]string) {
	for name, value := range values {
		system.Complain("setting "+name, os.WriteFile("/proc/sys/"+name, []byte(value), 0))
	}
}
