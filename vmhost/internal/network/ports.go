// Package network joins a session's guest to the world: connections in to its ports, and its way out.
package network

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/audit"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/guestconn"
)

// maxTunnels bounds the connections to one guest's ports.
const maxTunnels = 256

// Ports is the ports of one session's guest.
type Ports struct {
	Guest       guestconn.Waker
	Audit       *audit.Recorder
	HangTimeout time.Duration

	open atomic.Int64

	mu          sync.Mutex
	lastTraffic time.Time
}

// Busy reports whether a connection is open.
func (p *Ports) Busy() bool { return p.open.Load() > 0 }

// LastTraffic returns when a byte last went to or from a port.
func (p *Ports) LastTraffic() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lastTraffic
}

// Dial wakes the session and connects to a port in its guest. The connection
// has a CloseWrite method, and ends at a pause.
func (p *Ports) Dial(ctx context.Context, port int) (net.Conn, error) {
	if p.open.Add(1) > maxTunnels {
		p.open.Add(-1)
		return nil, protocol.ErrLimitExceeded.Errorf("the session already has %d connections to its ports", maxTunnels)
	}
	t := &tunnel{ports: p, caller: ctx, port: port}
	dial := func(link *guest.Link) (err error) {
		ctx, cancel := link.Within(ctx, p.HangTimeout, guest.ErrLinkLost)
		defer cancel()
		t.Conn, err = link.DialPort(ctx, port)
		return err
	}
	err := p.Guest.WithLink(ctx, dial)
	if errors.Is(err, protocol.ErrInterrupted) { // nothing has been sent yet
		err = p.Guest.WithLink(ctx, dial)
	}
	if err != nil {
		p.open.Add(-1)
		return nil, err
	}
	p.Audit.Record(ctx, protocol.AuditEvent{Kind: protocol.AuditAttached, Detail: "port", Port: port})
	return t, nil
}

// tunnel is a connection to a port in the guest.
type tunnel struct {
	net.Conn
	ports          *Ports
	caller         context.Context // for the audit trail only
	port           int
	sent, received atomic.Int64 // by the guest
	closed         sync.Once
}

func (t *tunnel) Read(p []byte) (int, error) {
	n, err := t.Conn.Read(p)
	t.count(&t.sent, n)
	return n, err
}

func (t *tunnel) Write(p []byte) (int, error) {
	n, err := t.Conn.Write(p)
	t.count(&t.received, n)
	return n, err
}

func (t *tunnel) count(total *atomic.Int64, n int) {
	if n > 0 {
		total.Add(int64(n))
		t.ports.mu.Lock()
		defer t.ports.mu.Unlock()
		t.ports.lastTraffic = time.Now()
	}
}

func (t *tunnel) CloseWrite() error { return t.Conn.(interface{ CloseWrite() error }).CloseWrite() }

func (t *tunnel) Close() error {
	t.closed.Do(func() {
		t.ports.open.Add(-1)
		t.ports.Audit.Record(t.caller, protocol.AuditEvent{
			Kind: protocol.AuditDetached, Detail: "port", Port: t.port,
			BytesSent: t.sent.Load(), BytesReceived: t.received.Load(),
		})
	})
	return t.Conn.Close()
}
