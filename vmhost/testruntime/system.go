//go:build linux

package testruntime

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// system is the [agent.System] of a sandbox. Each call comes on a thread inside it, which ends with its request.
type system struct{ sandbox *sandbox }

func (system) CorrectClock(time.Time) error   { return nil }
func (system) Sync()                          {}
func (system) LimitProcesses(int) error       { return nil }
func (system) Flush() error                   { return nil }
func (system) Thawed(time.Time) error         { return nil }
func (system) Environment() map[string]string { return nil }
func (system) Prune(func(guest.Key) bool)     {}

// Hello finds the volumes mounted already.
func (system) Hello(hello guest.Hello) error {
	if hello.Rules.ReadOnlyRoot {
		return errors.New("a test guest's root cannot be made read-only")
	}
	return unix.Sethostname([]byte(hello.Hostname))
}

func (s system) Usage() guest.Status { return guest.Status{CPU: s.sandbox.all.CPU()} }

func (system) Account(name string) (guest.Account, error) {
	// As in any guest, a file that is missing lists nobody.
	passwd, _ := os.ReadFile("/etc/passwd")
	group, _ := os.ReadFile("/etc/group")
	user, err := guest.FindAccount(name, string(passwd), string(group))
	if err == nil && (user.UID != userID || user.GID != userID) {
		return user, fmt.Errorf("a test guest has only one user, and cannot be %s", name)
	}
	return user, err
}

func (system) As(_ guest.Account, do func() error) error {
	if err := keepCapabilities(0); err != nil {
		return err
	}
	return do()
}

// keepCapabilities leaves the calling thread only some of its capabilities in force, and none to pass on.
func keepCapabilities(effective uint32) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Effective = effective
	sets[0].Inheritable = 0
	return unix.Capset(&header, &sets[0])
}

// Start marks the program's tree with a cgroup namespace, which changes nothing and is inherited.
func (s system) Start(program agent.Program) (agent.Child, error) {
	if err := keepCapabilities(1 << unix.CAP_SYS_ADMIN); err != nil {
		return agent.Child{}, err
	}
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return agent.Child{}, err
	}
	mark, err := s.sandbox.holdNamespace("cgroup")
	if err != nil {
		return agent.Child{}, err
	}
	pid, err := syscall.ForkExec(program.Path, program.Argv, program.Attributes)
	if err != nil {
		return agent.Child{}, err
	}
	exited := make(chan syscall.WaitStatus, 1)
	go func() { exited <- waitFor(pid) }()
	return agent.Child{PID: pid, Exited: exited, Tree: newTree("cgroup", mark)}, nil
}

// waitFor waits for one child alone, since the tests have children too.
func waitFor(pid int) (status syscall.WaitStatus) {
	for {
		if _, err := syscall.Wait4(pid, &status, 0, nil); !errors.Is(err, syscall.EINTR) {
			return status
		}
	}
}
