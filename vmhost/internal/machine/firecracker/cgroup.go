//go:build linux

package firecracker

import (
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

	"github.com/berth-sh/berth/vmhost/internal/machine"
)

const (
	// parentCgroup holds the cgroups of all jails on the host, and stays.
	parentCgroup = "berth-machines"
	// spareThreads is what Firecracker may run beside its vCPUs.
	spareThreads = 16
	// spareMiB is Firecracker's own memory, and the kernel's on its behalf.
	spareMiB = 128
	// cgroupTimeout bounds the wait for a killed process to leave its cgroup.
	cgroupTimeout = 30 * time.Second
)

var controllers = []string{"memory", "pids"}

// cgroups is where the jailer makes a cgroup for each machine.
type cgroups struct {
	root    string
	version int
}

// hostCgroups takes a host that mounts both versions for version 1, which then has the controllers.
func hostCgroups() cgroups {
	const root = "/sys/fs/cgroup"
	var stat unix.Statfs_t
	if unix.Statfs(root, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC {
		return cgroups{root, 2}
	}
	return cgroups{root, 1}
}

// hierarchy returns the top folder of a controller.
func (c cgroups) hierarchy(controller string) string {
	if c.version == 2 {
		return c.root
	}
	return filepath.Join(c.root, controller)
}

func (c cgroups) check() error {
	offered, _ := os.ReadFile(filepath.Join(c.root, "cgroup.controllers")) // version 1 has no such file
	for _, controller := range controllers {
		if c.version == 2 && !slices.Contains(strings.Fields(string(offered)), controller) {
			return fmt.Errorf("the jailer needs the cgroup controller %s: enable it in %s", controller, c.root)
		}
		if err := unix.Access(c.hierarchy(controller), unix.W_OK); err != nil {
			return fmt.Errorf("the jailer cannot make a cgroup in %s (%w): mount it writable", c.hierarchy(controller), err)
		}
	}
	return nil
}

// limits returns a machine's limits as the jailer takes them. Memory counts
// twice, because a capture passes through the page cache.
func (c cgroups) limits(spec machine.Spec) []string {
	memory := "memory.max"
	if c.version == 1 {
		memory = "memory.limit_in_bytes"
	}
	return []string{
		fmt.Sprintf("%s=%d", memory, int64(2*spec.MemoryMiB+spareMiB)<<20),
		fmt.Sprintf("pids.max=%d", spec.VCPUs+spareThreads),
	}
}

// remove deletes a jail's cgroup, if there is one, and kills what is still in it.
func (c cgroups) remove(id string) error {
	var failures []error
	for _, controller := range controllers {
		failures = append(failures, removeCgroup(filepath.Join(c.hierarchy(controller), parentCgroup, id)))
	}
	return errors.Join(failures...)
}

func removeCgroup(dir string) error {
	for deadline := time.Now().Add(cgroupTimeout); ; time.Sleep(5 * time.Millisecond) {
		members, err := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		for member := range strings.FieldsSeq(string(members)) {
			// A process in another PID namespace is listed as 0.
			if pid, _ := strconv.Atoi(member); pid > 0 {
				_ = unix.Kill(pid, unix.SIGKILL) // fails only if it has ended
			}
		}
		switch err := unix.Rmdir(dir); {
		case err == nil || errors.Is(err, unix.ENOENT):
			return nil
		case !errors.Is(err, unix.EBUSY) || time.Now().After(deadline):
			return fmt.Errorf("remove the cgroup %s: %w", dir, err)
		}
	}
}
