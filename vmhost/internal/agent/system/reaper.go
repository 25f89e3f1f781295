//go:build linux

package system

import (
	"errors"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent"
)

// reaper is the only caller of wait, for the agent's children and for the orphans that init inherits.
type reaper struct {
	mu      sync.Mutex
	waiting map[int]func(syscall.WaitStatus, *syscall.Rusage)
	// fork runs a function on the thread whose privileges children inherit.
	fork func(func())
}

func startReaper() *reaper {
	r := &reaper{waiting: map[int]func(syscall.WaitStatus, *syscall.Rusage){}, fork: func(do func()) { do() }}
	// These would end the agent, and the kernel with it. Ignoring them would be inherited.
	unread := make(chan os.Signal, 1)
	signal.Notify(unread, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGABRT)
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	go func() {
		for range exits {
			for r.reapOne() {
			}
		}
	}()
	return r
}

func (r *reaper) reapOne() (more bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var status syscall.WaitStatus
	var usage syscall.Rusage
	pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, &usage)
	if exited, ours := r.waiting[pid]; ours {
		delete(r.waiting, pid)
		exited(status, &usage)
	}
	return pid > 0 || errors.Is(err, syscall.EINTR)
}

func (r *reaper) spawn(program agent.Program, reaped func(*syscall.Rusage)) (_ agent.Child, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var pid int
	r.fork(func() { pid, err = syscall.ForkExec(program.Path, program.Argv, program.Attributes) })
	if err != nil {
		return agent.Child{}, err
	}
	exited := make(chan syscall.WaitStatus, 1)
	r.waiting[pid] = func(status syscall.WaitStatus, usage *syscall.Rusage) {
		reaped(usage)
		exited <- status
	}
	return agent.Child{PID: pid, Exited: exited}, nil
}

// forbidRoot forks every later child from a thread that can pass on no
// privilege: setuid programs do nothing, and no capability can be gained.
func (r *reaper) forbidRoot() error {
	// Inside a user namespace of its own, anyone has every capability.
	if err := os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0); err != nil {
		return err
	}
	tasks := make(chan func())
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // for good: no other goroutine may get this thread
		err := dropPrivileges()
		done <- err
		for err == nil {
			(<-tasks)()
			done <- nil
		}
	}()
	if err := <-done; err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fork = func(do func()) {
		tasks <- do
		<-done
	}
	return nil
}

// dropPrivileges changes the calling thread alone.
func dropPrivileges() error {
	err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	for capability := uintptr(0); err == nil; capability++ {
		err = unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) && capability > 0 {
			return nil // past the last one
		}
	}
	return err
}
