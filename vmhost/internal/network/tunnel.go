package network

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// tunnel is a connection to a port in the guest.
type tunnel struct {
	// Fixed once it is dialled.
	net.Conn
	ports  *Ports
	caller context.Context // for the audit trail only
	port   int
	use    cluster.PortUse
	leave  func()
	closed sync.Once

	// Guarded by the lock of ports.
	sent, received flow      // by the guest
	readingSince   time.Time // zero unless a read waits for the guest
	clientEndedAt  time.Time // zero until the client has no more to send
	guestEnded     bool
}

func (t *tunnel) Read(p []byte) (int, error) {
	t.change(func() { t.readingSince = time.Now() })
	n, err := t.Conn.Read(p)
	t.change(func() {
		t.readingSince = time.Time{}
		t.guestEnded = err != nil
		t.count(&t.sent, n)
	})
	return n, err
}

func (t *tunnel) Write(p []byte) (int, error) {
	n, err := t.Conn.Write(p)
	t.change(func() { t.count(&t.received, n) })
	return n, err
}

func (t *tunnel) CloseWrite() error {
	t.change(func() { t.clientEndedAt = time.Now() })
	return t.Conn.(interface{ CloseWrite() error }).CloseWrite()
}

func (t *tunnel) Close() error {
	t.closed.Do(func() {
		event := protocol.AuditEvent{Kind: protocol.AuditDetached, Detail: "port", Port: t.port}
		t.change(func() {
			t.ports.remove(t)
			event.BytesSent, event.BytesReceived = t.sent.bytes, t.received.bytes
		})
		t.ports.audit.Record(t.caller, event)
	})
	return t.Conn.Close()
}

func (t *tunnel) change(edit func()) {
	t.ports.mu.Lock()
	defer t.ports.mu.Unlock()
	edit()
}

// count needs the lock.
func (t *tunnel) count(way *flow, n int) {
	if n == 0 {
		return
	}
	now := time.Now()
	heartbeat := way.add(now, n)
	if t.use == cluster.PortHotReload || t.use == cluster.PortStream && heartbeat {
		return
	}
	t.ports.lastTraffic = now
}

// abandoned reports whether nothing has happened since the client finished. One that is slow to read is not.
// It needs the lock.
func (t *tunnel) abandoned() bool {
	longAgo := func(at time.Time) bool { return !at.IsZero() && time.Since(at) >= abandonedAfter }
	return longAgo(t.clientEndedAt) && longAgo(t.readingSince)
}

// A heartbeat is among the first few pieces after a silence, and is small or as long as the piece before it.
const (
	heartbeatSilence   = time.Second
	maxHeartbeatPieces = 3
	maxHeartbeatBytes  = 128
)

// flow is one direction of a connection.
type flow struct {
	bytes    int64
	lastAt   time.Time
	lastSize int
	pieces   int // since the last silence
}

// add counts a piece, and reports whether it looks like a heartbeat.
func (f *flow) add(now time.Time, size int) (heartbeat bool) {
	if now.Sub(f.lastAt) >= heartbeatSilence {
		f.pieces = 0
	}
	f.pieces++
	heartbeat = f.pieces <= maxHeartbeatPieces && (size <= maxHeartbeatBytes || size == f.lastSize)
	f.bytes += int64(size)
	f.lastAt, f.lastSize = now, size
	return heartbeat
}
