//go:build linux

package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
	"github.com/berth-sh/berth/vmhost/internal/runtime/vmm"
)

// handshakeTimeout bounds one attempt to reach the agent.
const handshakeTimeout = 10 * time.Second

// Dial implements [microvm.Machine]. It tries until the agent listens.
func (m *Machine) Dial(ctx context.Context) (net.Conn, error) {
	return redial(ctx, m.Process, func() (net.Conn, error) {
		conn, err := dialSocket(ctx, filepath.Join(m.home, linkSocket))
		if err != nil {
			return nil, err
		}
		attempt, cancel := context.WithTimeout(ctx, handshakeTimeout)
		defer cancel()
		stop := context.AfterFunc(attempt, func() { _ = conn.Close() })
		err = connectToAgent(conn)
		if !stop() {
			err = errors.New("the guest did not answer")
		}
		if err != nil {
			_ = conn.Close()
			return nil, fmt.Errorf("connect to the agent: %w", err)
		}
		return conn, nil
	})
}

// connectToAgent reads Firecracker's answer a byte at a time, since what follows it is the guest's.
func connectToAgent(conn net.Conn) error {
	if _, err := fmt.Fprintf(conn, "CONNECT %d\n", devices.AgentPort); err != nil {
		return err
	}
	var answer [32]byte
	for i := range answer {
		if _, err := io.ReadFull(conn, answer[i:i+1]); err != nil {
			return err
		}
		if answer[i] == '\n' && strings.HasPrefix(string(answer[:i]), "OK ") {
			return nil
		}
	}
	return fmt.Errorf("the answer was %q", answer)
}

// redial calls dial until it succeeds, or ctx or the process ends.
func redial(ctx context.Context, process *vmm.Process, dial func() (net.Conn, error)) (net.Conn, error) {
	for began := time.Now(); ; {
		conn, err := dial()
		if err == nil {
			return conn, nil
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("%w (the last attempt: %w)", context.Cause(ctx), err)
		case <-process.Done():
			return nil, process.Err()
		case <-time.After(min(time.Millisecond+time.Since(began)/10, 250*time.Millisecond)):
		}
	}
}

// dialSocket connects to a socket whose path may be long. It follows no link
// there: a jailed VMM owns the folder, and could point us at a socket of the host's.
func dialSocket(ctx context.Context, path string) (net.Conn, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return nil, fmt.Errorf("%s is not a socket", path)
	}
	return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d", fd))
}
