//go:build linux

package agent

import (
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// The first look comes once a server that closes its end has done so. Later ones are ever further apart.
	firstLook   = 500 * time.Millisecond
	longestLook = 15 * time.Second
)

// halfClosed holds the connections on which a program has sent its end of file. It may still wait for an answer,
// or it may have closed its socket, which looks the same on the wire. If it has, the connection is ended, since
// a server that never closes its own end would keep the place and keep the session awake.
type halfClosed struct {
	mu    sync.Mutex
	conns map[*net.TCPConn]halfClosedConn
	timer *time.Timer // nil unless a look is due
	delay time.Duration
}

type halfClosedConn struct {
	program socket
	end     func()
}

func (h *halfClosed) add(conn *net.TCPConn, program socket, end func()) {
	// A container's sockets are not listed. Its kernel forgets a closed one after a minute, and then resets a probe.
	_ = conn.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: longestLook, Interval: longestLook})
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.conns == nil {
		h.conns = map[*net.TCPConn]halfClosedConn{}
	}
	h.conns[conn] = halfClosedConn{program, end}
	if h.timer == nil || h.delay > firstLook {
		h.lookAfter(firstLook)
	}
}

func (h *halfClosed) remove(conn *net.TCPConn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.conns, conn)
}

// lookAfter needs the lock.
func (h *halfClosed) lookAfter(delay time.Duration) {
	if h.timer != nil {
		h.timer.Stop()
	}
	h.delay = delay
	h.timer = time.AfterFunc(delay, func() {
		for _, end := range h.takeClosed() {
			end()
		}
	})
}

func (h *halfClosed) takeClosed() (ends []func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.conns) == 0 {
		h.timer = nil
		return nil
	}
	sockets := listTCP()
	for conn, c := range h.conns {
		if sockets.closed(c.program, conn) || wasReset(conn) {
			ends = append(ends, c.end)
			delete(h.conns, conn)
		}
	}
	h.lookAfter(min(2*h.delay, longestLook))
	return ends
}

// tcpSockets says of each socket in the agent's own namespace whether a program has it open.
type tcpSockets map[socket]bool

func listTCP() tcpSockets {
	sockets := tcpSockets{}
	eachSocket("tcp", func(row socketRow) bool {
		sockets[row.socket] = sockets[row.socket] || row.inode != "0"
		return true
	})
	return sockets
}

// closed reports whether the program has closed its end of conn.
func (s tcpSockets) closed(program socket, conn *net.TCPConn) bool {
	open, listed := s[program]
	if listed {
		return !open
	}
	// gVisor lists only the sockets that are open, the agent's among them.
	return s[socket{protocol: "tcp", port: conn.LocalAddr().(*net.TCPAddr).Port, peerPort: program.port}]
}

func wasReset(conn *net.TCPConn) (reset bool) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	_ = raw.Control(func(fd uintptr) {
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		reset = err == nil && info.State == unix.BPF_TCP_CLOSE
	})
	return reset
}
