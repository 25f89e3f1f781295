//go:build linux

package agent

import (
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// reaper is the only caller of wait, for the agent's children and for the orphans that init inherits.
type reaper struct {
	mu      sync.Mutex
	waiting map[int]chan<- syscall.WaitStatus
	// fork runs a function on the thread whose privileges children inherit.
	fork func(func())
}

func startReaper() *reaper {
	r := &reaper{waiting: map[int]chan<- syscall.WaitStatus{}, fork: func(do func()) { do() }}
	// These would end the agent, and the kernel with it. Ignoring them would be inherited.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGABRT)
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
	pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
	if exited, ours := r.waiting[pid]; ours {
		delete(r.waiting, pid)
		exited <- status
	}
	return pid > 0 || errors.Is(err, syscall.EINTR)
}

// spawn starts a program, and returns a channel that gets its status.
func (r *reaper) spawn(path string, argv []string, attributes *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var pid int
	var err error
	r.fork(func() { pid, err = syscall.ForkExec(path, argv, attributes) })
	if err != nil {
		return 0, nil, err
	}
	exited := make(chan syscall.WaitStatus, 1)
	r.waiting[pid] = exited
	return pid, exited, nil
}
