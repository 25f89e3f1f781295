//go:build linux

// Package vmm is what the drivers share: running a VMM's process, and reaching into it.
package vmm

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	goruntime "runtime"
	"strings"
	"syscall"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// Process is a running VMM. It supplies a machine's Done and Err.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	exit *runtime.Exit // set before done is closed
}

// Start runs cmd with an empty environment, out of reach of the terminal's
// signals, and so that it dies with this process. What it prints, the guest's
// console included, is kept only to explain its end.
func Start(cmd *exec.Cmd) (*Process, error) { return StartPrepared(cmd, func() error { return nil }) }

// StartPrepared is Start, after prepare has run on the thread that forks. That
// thread serves nothing else, ever, so prepare may move it to other namespaces.
func StartPrepared(cmd *exec.Cmd, prepare func() error) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	cmd.Env = []string{}
	var printed console
	cmd.Stdout, cmd.Stderr = &printed, &printed
	cmd.WaitDelay = time.Second
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Pdeathsig = true, syscall.SIGKILL

	started := make(chan error)
	// The death signal follows the thread that forked, so that thread must last.
	go onOwnThread(func() {
		err := prepare()
		if err == nil {
			err = cmd.Start()
		}
		started <- err
		if err == nil {
			_ = cmd.Wait() // ProcessState has the outcome
			p.exit = exitOf(cmd.ProcessState, string(printed.tail))
			close(p.done)
		}
	})
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// onOwnThread runs work on a thread that ends with the calling goroutine. It
// avoids the main thread, which cannot end and which /proc/self describes.
func onOwnThread(work func()) {
	goruntime.LockOSThread()
	if syscall.Gettid() != syscall.Getpid() {
		work()
		return
	}
	defer goruntime.UnlockOSThread()
	moved := make(chan struct{})
	go onOwnThread(func() {
		close(moved)
		work()
	})
	<-moved
}

// oopsLines matches what the kernel says went wrong, and where.
var oopsLines = regexp.MustCompile(`(?m)(Oops: |BUG: |RIP: |RSP: |CR2: )[^\r\n]{1,120}`)

// rebootLine matches what the kernel says before a reboot that was asked of it.
var rebootLine = regexp.MustCompile(`reboot: Restarting system|sysrq: Resetting`)

func exitOf(state *os.ProcessState, console string) *runtime.Exit {
	if !state.Success() {
		detail := "the VMM's process ended (" + state.String() + ")"
		if tail := strings.TrimSpace(console[max(0, len(console)-500):]); tail != "" {
			detail += fmt.Sprintf(" after printing %q", tail)
		}
		return &runtime.Exit{Reason: protocol.ReasonVMMKilled, Detail: detail}
	}
	cause, panicked := restOfLine(console, "Kernel panic - ")
	switch {
	case panicked:
	case rebootLine.MatchString(console):
		return &runtime.Exit{Reason: protocol.ReasonRestarted, Detail: "the guest rebooted"}
	default:
		return &runtime.Exit{Reason: protocol.ReasonGuestExited, Detail: "the guest powered off or was reset"}
	}
	detail := fmt.Sprintf("the guest's kernel panicked: %.200q", cause)
	if lines := oopsLines.FindAllString(console, 5); lines != nil {
		detail += fmt.Sprintf(", after %q", lines)
	}
	if failure, found := restOfLine(console, "berth-agent: "); found {
		detail += fmt.Sprintf(", after its agent said %.200q", failure)
	}
	return &runtime.Exit{Reason: protocol.ReasonKernelPanic, Detail: detail}
}

func restOfLine(text, start string) (rest string, found bool) {
	_, after, found := strings.Cut(text, start)
	rest, _, _ = strings.Cut(after, "\n")
	return strings.TrimSpace(rest), found
}

func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Err is nil until Done is closed, and then a [*runtime.Exit].
func (p *Process) Err() error {
	select {
	case <-p.done:
		return p.exit
	default:
		return nil
	}
}

// Explain returns why the process ended, if it has or is just about to, and otherwise err.
func (p *Process) Explain(err error) error {
	if err == nil {
		return nil
	}
	select {
	case <-p.done:
		return p.exit
	case <-time.After(100 * time.Millisecond):
		return err
	}
}

// Kill ends the process and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.done
}

// console keeps the end of what is written to it. One goroutine of the command's writes, until Wait returns.
type console struct{ tail []byte }

const consoleBytes = 32 << 10

func (c *console) Write(p []byte) (int, error) {
	c.tail = append(c.tail, p...)
	if len(c.tail) > 2*consoleBytes {
		c.tail = bytes.Clone(c.tail[len(c.tail)-consoleBytes:])
	}
	return len(p), nil
}
