//go:build linux

package agent

import (
	"net"
	"net/netip"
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
	program tcpEnds
	end     func()
}

func (h *halfClosed) add(conn *net.TCPConn, to netip.AddrPort, end func()) {
	program := endsOf(uint16(conn.RemoteAddr().(*net.TCPAddr).Port), to)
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
	known := map[tcpEnds]bool{}
	for _, c := range h.conns {
		known[c.program] = true
	}
	sockets := listTCP(known)
	for conn, c := range h.conns {
		if sockets.closed(c.program, conn) || wasReset(conn) {
			ends = append(ends, c.end)
			delete(h.conns, conn)
		}
	}
	h.lookAfter(min(2*h.delay, longestLook))
	return ends
}

// tcpEnds tells a socket from the others in its namespace.
type tcpEnds struct {
	port uint16
	peer netip.AddrPort
}

func endsOf(port uint16, peer netip.AddrPort) tcpEnds {
	return tcpEnds{port, netip.AddrPortFrom(peer.Addr().Unmap(), peer.Port())}
}

// tcpSockets is those in the agent's own namespace.
type tcpSockets struct {
	open map[tcpEnds]bool // whether a program has it open
	// unmatched is the peers of the half-closed sockets that are not known to be any connection's.
	unmatched map[netip.AddrPort]bool
}

func listTCP(known map[tcpEnds]bool) tcpSockets {
	sockets := tcpSockets{open: map[tcpEnds]bool{}, unmatched: map[netip.AddrPort]bool{}}
	eachSocket("tcp", func(row socketRow) bool {
		ends := tcpEnds{uint16(row.port), netip.AddrPortFrom(addressOf(row.remote), uint16(row.peerPort))}
		if row.inode != "0" && row.hasSentEOF() && !known[ends] {
			sockets.unmatched[ends.peer] = true
		}
		sockets.open[ends] = sockets.open[ends] || row.inode != "0"
		return true
	})
	return sockets
}

// closed reports whether the program has closed its end of conn.
func (s tcpSockets) closed(program tcpEnds, conn *net.TCPConn) bool {
	if open, listed := s.open[program]; listed {
		return !open
	}
	// gVisor lists only the sockets that are open, the agent's among them. Its firewall gives a connection another
	// port if one to another host has had the same, and the program's socket then matches none.
	// It could be that of any connection to its peer, so those are left to the probes.
	local, remote := conn.LocalAddr().(*net.TCPAddr), conn.RemoteAddr().(*net.TCPAddr)
	return s.open[endsOf(uint16(local.Port), remote.AddrPort())] && !s.unmatched[program.peer]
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
