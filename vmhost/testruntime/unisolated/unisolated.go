//go:build linux

// Package unisolated is an agent's system with NO ISOLATION, for tests and benchmarks. Programs are
// plain children of this process, and the computer's mounts, cgroups, clock and network are left alone.
package unisolated

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/agent"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// System is an [agent.System] that refuses what it cannot enforce, and measures nothing.
type System struct{}

func (System) Hello(hello guest.Hello) error {
	if hello.Rules.ReadOnlyRoot || len(hello.Mounts) > 0 {
		return errors.New("plain processes have no read-only root and no volumes")
	}
	return nil
}

func (System) CorrectClock(time.Time) error   { return nil }
func (System) Usage() guest.Status            { return guest.Status{} }
func (System) Sync()                          {}
func (System) Flush() error                   { return nil }
func (System) Export(io.Writer) error         { return errors.New("plain processes have no root to export") }
func (System) Environment() map[string]string { return nil }
func (System) Prune(func(guest.Key) bool)     {}

// Account gives every name this process's own ids.
func (System) Account(name string) (guest.Account, error) {
	uid, gid := uint32(os.Getuid()), uint32(os.Getgid())
	return guest.Account{Name: name, Home: "/", Shell: "/bin/sh", UID: uid, GID: gid}, nil
}

func (System) As(_ guest.Account, do func() error) error { return do() }

// Start waits for its own child alone, so other code in this process may have children too.
func (System) Start(program agent.Program) (agent.Child, error) {
	pid, err := syscall.ForkExec(program.Path, program.Argv, program.Attributes)
	if err != nil {
		return agent.Child{}, err
	}
	exited := make(chan syscall.WaitStatus, 1)
	go func() {
		var status syscall.WaitStatus
		for err := error(syscall.EINTR); errors.Is(err, syscall.EINTR); {
			_, err = syscall.Wait4(pid, &status, 0, nil)
		}
		exited <- status
	}()
	return agent.Child{PID: pid, Exited: exited, Tree: processGroup(pid)}, nil
}

// processGroup is as much of a tree as can be found without help from the kernel.
type processGroup int

func (g processGroup) Members() []int   { return []int{int(g)} }
func (g processGroup) Kill()            { _ = syscall.Kill(-int(g), syscall.SIGKILL) }
func (processGroup) CPU() time.Duration { return 0 }
func (processGroup) PeakMemory() int64  { return 0 }
func (processGroup) OutOfMemory() bool  { return false }
