//go:build linux

package system

import (
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// ShowOnlyWorkload makes the workload's group the root of all that programs see, with every controller. Wherever a
// container engine then makes its groups, the session's limits and counters cover them. The agent stays outside.
// It comes after [Prepare], and before anything else uses [Workload].
func ShowOnlyWorkload() error {
	root := Cgroup(cgroupRoot)
	for _, controller := range []string{"+cpuset", "+io"} {
		_ = root.Write("cgroup.subtree_control", controller) // a kernel of the user's own may lack it
	}
	// A namespace's root is the group of its maker, and a group that hands controllers down can hold no process.
	if err := Workload.Write("cgroup.subtree_control", "-memory"); err != nil {
		return err
	}
	if err := Workload.Write("cgroup.procs", "0"); err != nil {
		return err
	}
	if err := enterCgroupNamespace(); err != nil {
		return fmt.Errorf("make a cgroup namespace: %w", err)
	}
	if err := root.Write("cgroup.procs", "0"); err != nil {
		return err
	}
	if err := Workload.Write("cgroup.subtree_control", "+memory"); err != nil {
		return err
	}
	if err := unix.Unmount(cgroupRoot, 0); err != nil {
		return err
	}
	Workload = root
	return mountCgroups()
}

// enterCgroupNamespace moves every thread, since any may fork.
func enterCgroupNamespace() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return err
	}
	namespace, err := os.Open("/proc/thread-self/ns/cgroup")
	if err != nil {
		return err
	}
	defer namespace.Close()
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_SETNS, namespace.Fd(), unix.CLONE_NEWCGROUP, 0); errno != 0 {
		return errno
	}
	return nil
}
