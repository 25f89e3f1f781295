package servers

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	loopback     = "127.0.0.1"
	startTimeout = 90 * time.Second
	keptLogBytes = 32 << 10
)

// errExited means that a server ended before it was ready.
var errExited = errors.New("exited while starting")

// child is a running server.
type child struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// startChild runs cmd with its output in log, and waits until ready says yes.
func startChild(cmd *exec.Cmd, log *logTail, ready func() bool) (*child, error) {
	cmd.Stdout, cmd.Stderr = log, log
	dieWithParent(cmd)
	c := &child{cmd: cmd, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The kernel ties the child to the thread that started it, not to the process.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(c.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	timeout := time.After(startTimeout)
	for !ready() {
		select {
		case <-c.exited:
			return nil, fmt.Errorf("%s %w: %v", cmd.Path, errExited, cmd.ProcessState)
		case <-timeout:
			c.kill()
			return nil, fmt.Errorf("%s was not ready after %v", cmd.Path, startTimeout)
		case <-time.After(20 * time.Millisecond):
		}
	}
	return c, nil
}

func (c *child) kill() {
	_ = c.cmd.Process.Kill()
	<-c.exited
}

// onFreePorts calls start with n unused ports, and again with others if the
// server exits, since another process may take a port first. The ports lie
// below those of outgoing connections, so they stay free across a restart.
func onFreePorts(n int, start func(ports []string) error) (err error) {
	const first, count = 20000, 12000
	for range 3 {
		var ports []string
		for tries := 0; len(ports) < n; tries++ {
			port := strconv.Itoa(first + rand.IntN(count))
			listener, err := net.Listen("tcp", net.JoinHostPort(loopback, port))
			if err != nil {
				if tries > 1000 {
					return fmt.Errorf("find a free port: %w", err)
				}
				continue
			}
			listener.Close()
			if !slices.Contains(ports, port) {
				ports = append(ports, port)
			}
		}
		if err = start(ports); !errors.Is(err, errExited) {
			break
		}
	}
	return err
}

// logTail keeps the end of a server's output.
type logTail struct {
	mu   sync.Mutex
	text []byte
}

func (l *logTail) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = append(l.text, p...)
	l.text = l.text[max(0, len(l.text)-keptLogBytes):]
	return len(p), nil
}

func (l *logTail) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return string(l.text)
}

func (l *logTail) contains(phrase string) bool { return strings.Contains(l.String(), phrase) }

func (l *logTail) showOnFailure(t testing.TB, program string) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the end of %s's log:\n%s", program, l)
		}
	})
}
