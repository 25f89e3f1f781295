//go:build linux

package testruntime

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	goruntime "runtime"
	"syscall"

	"github.com/jsimonetti/rtnetlink/v2"
	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent"
)

const (
	// userID is that of the test process and of every guest's one user, whoever runs the tests.
	userID = 1000
	// isolatedMark is in the environment of the copy that [Main] starts.
	isolatedMark = "TESTRUNTIME_ISOLATED"
)

// The main thread is the one that /proc/self describes, so it must never be lent to a guest.
func init() { goruntime.LockOSThread() }

// isolated is set once the process has namespaces of its own. Guests are made only then.
var isolated bool

// Main is for TestMain, and returns its exit code. It starts this program again with users, mounts, processes and
// a network of its own, and there calls run. Nothing that run starts can outlive it or reach another computer.
func Main(run func() int) int {
	agent.WatchIfAsked()
	if os.Getenv(isolatedMark) == "" {
		return runIsolated()
	}
	if err := finishIsolation(); err != nil {
		fmt.Fprintln(os.Stderr, "isolate the tests:", err)
		return 1
	}
	isolated = true
	return run()
}

func runIsolated() int {
	// The shell is the first process, and so reaps the orphans.
	cmd := exec.Command("/bin/sh", append([]string{"-c", `"$@"; exit $?`, "init"}, os.Args...)...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), isolatedMark+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Pdeathsig:   syscall.SIGKILL,
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: userID, HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: userID, HostID: os.Getegid(), Size: 1}},
		// They count only inside those namespaces.
		AmbientCaps: []uintptr{
			unix.CAP_SYS_ADMIN, unix.CAP_SYS_CHROOT, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE,
			unix.CAP_DAC_OVERRIDE,
		},
	}
	err := cmd.Run()
	if _, ran := errors.AsType[*exec.ExitError](err); err != nil && !ran {
		fmt.Fprintln(os.Stderr, "these tests need a kernel that lets this user make user namespaces:", err)
		return 1
	}
	return cmd.ProcessState.ExitCode()
}

func finishIsolation() error {
	if os.Getppid() != 1 || os.Getuid() != userID {
		return errors.New(isolatedMark + " is set, but the process has no namespaces of its own")
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make the mounts private: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mount /proc: %w", err)
	}
	return raiseLoopback()
}

// raiseLoopback works on the calling thread's network.
func raiseLoopback() error {
	const loopbackIndex = 1
	kernel, err := rtnetlink.Dial(nil)
	if err != nil {
		return err
	}
	defer kernel.Close()
	return kernel.Link.Set(&rtnetlink.LinkMessage{Index: loopbackIndex, Flags: unix.IFF_UP, Change: unix.IFF_UP})
}

// onNewThread runs do on a thread that ends with it, so do may change its namespaces and capabilities for good.
func onNewThread(do func() error) error {
	done := make(chan error)
	go func() {
		goruntime.LockOSThread()
		err := unix.Unshare(unix.CLONE_FS)
		if err == nil {
			err = do()
		}
		done <- err
	}()
	return <-done
}
