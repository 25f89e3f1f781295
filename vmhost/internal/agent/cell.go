//go:build linux

package agent

import (
	"context"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

const (
	// interruptGrace is how long a cell has to stop, before its kernel is killed. The host waits twice that.
	interruptGrace = 5 * time.Second
	// interruptEvery makes up for a signal that came just before the cell's code had begun.
	interruptEvery = time.Second
)

// cell is the [Tree] of a process that stands for one piece of code. Its members are those of what runs the code.
type cell struct {
	Tree
	pid       int
	cpuBefore time.Duration
	reporter  *reporter

	stopped context.Context // ends when the cell is to stop
	stop    context.CancelFunc
	ended   chan struct{} // closed once its context can take the next
}

func (c *cell) Kill() { c.stop() }

func (c *cell) CPU() time.Duration { return max(0, c.Tree.CPU()-c.cpuBefore) }

// cellRun is a cell that is ready to run in a program that has started.
type cellRun struct {
	child   Child
	streams *streams
	// run returns the cell's exit code.
	run func(*cell) int
}

// startCell needs the agent's lock.
func (a *Agent) startCell(request guest.Start) (*process, error) {
	output, reports, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	files := stdio{outputs: [2]*os.File{output}}
	c := &cell{reporter: &reporter{to: reports}, ended: make(chan struct{})}
	ready, err := a.prepareCell(request, c)
	if err != nil {
		closeAll(output, reports)
		return nil, err
	}
	c.Tree, c.pid = ready.child.Tree, ready.child.PID
	c.cpuBefore = c.Tree.CPU()
	c.stopped, c.stop = context.WithCancel(context.Background())
	exited := make(chan syscall.WaitStatus, 1)
	go func() {
		defer c.stop()
		status := syscall.WaitStatus(ready.run(c) << 8)
		if c.stopped.Err() != nil {
			status = syscall.WaitStatus(unix.SIGKILL)
		}
		closeAll(reports)
		close(c.ended)
		exited <- status
	}()
	p := runProcess(request, Child{PID: c.pid, Exited: exited, Tree: c}, files, func(bool) string { return "" })
	p.stderr = ready.streams.files[1] // where it is told of refusals
	return p, nil
}

// enforceStop interrupts the cell once it is to stop, and kills its tree if that does not help.
// The function that it returns ends that, and reports whether it came to the kill.
func (c *cell) enforceStop() (finish func() (killed bool)) {
	done, outcome := make(chan struct{}), make(chan bool)
	go func() { outcome <- c.interruptUntil(done) }()
	return func() bool {
		close(done)
		return <-outcome
	}
}

func (c *cell) interruptUntil(done <-chan struct{}) (killed bool) {
	select {
	case <-done:
		return false
	case <-c.stopped.Done():
	}
	for range interruptGrace / interruptEvery {
		_ = unix.Kill(-c.pid, unix.SIGINT) // it may have ended
		select {
		case <-done:
			return false
		case <-time.After(interruptEvery):
		}
	}
	c.Tree.Kill()
	return true
}
