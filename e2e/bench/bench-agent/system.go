//go:build linux

package main

import (
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/agent"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// unisolated is an [agent.System] with NO ISOLATION, whose programs are plain children of this process.
// It refuses what it cannot enforce, and measures nothing.
type unisolated struct{}

func (unisolated) Hello(hello guest.Hello) error {
	if hello.Rules.ReadOnlyRoot || len(hello.Mounts) > 0 {
		return errors.New("plain processes have no read-only root and no volumes")
	}
	return nil
}

func (unisolated) CorrectClock(time.Time) error   { return nil }
func (unisolated) Usage() guest.Status            { return guest.Status{} }
func (unisolated) Sync()                          {}
func (unisolated) Thawed(time.Time) error         { return nil }
func (unisolated) LimitProcesses(int) error       { return nil }
func (unisolated) Flush() error                   { return nil }
func (unisolated) Environment() map[string]string { return nil }
func (unisolated) Prune(func(guest.Key) bool)     {}

// Account gives every name this process's own ids.
func (unisolated) Account(name string) (guest.Account, error) {
	uid, gid := uint32(os.Getuid()), uint32(os.Getgid())
	return guest.Account{Name: name, Home: "/", Shell: "/bin/sh", UID: uid, GID: gid}, nil
}

func (unisolated) As(_ guest.Account, do func() error) error { return do() }

func (unisolated) Start(program agent.Program) (agent.Child, error) {
	pid, err := syscall.ForkExec(program.Path, program.Argv, program.Attributes)
	if err != nil {
		return agent.Child{}, err
	}
	exited := make(chan syscall.WaitStatus, 1)
	go func() {
		process, _ := os.FindProcess(pid) // never fails on Linux
		state, _ := process.Wait()        // nothing else waits for it
		exited <- state.Sys().(syscall.WaitStatus)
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
