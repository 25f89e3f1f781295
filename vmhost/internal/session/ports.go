//go:build linux

package session

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// maxTunnels bounds the connections to one guest's ports.
const maxTunnels = 256

// DialPort wakes the session and connects to a port in its guest. Traffic on the
// connection keeps the session awake. It has a CloseWrite method, and ends at a pause.
func (s *Session) DialPort(ctx context.Context, port int) (net.Conn, error) {
	t := &tunnel{session: s, by: callerOf(ctx), port: port}
	if s.countTunnels(1) > maxTunnels {
		s.countTunnels(-1)
		return nil, protocol.ErrLimitExceeded.Errorf("the session already has %d connections to its ports", maxTunnels)
	}
	dial := func(link *guest.Link) (err error) {
		ctx, cancel := context.WithTimeoutCause(ctx, s.host.HangTimeout, guest.ErrLinkLost)
		defer cancel()
		t.Conn, err = link.DialPort(ctx, port)
		return err
	}
	err := s.withLink(ctx, dial)
	if errors.Is(err, protocol.ErrInterrupted) { // nothing has been sent yet
		err = s.withLink(ctx, dial)
	}
	if err != nil {
		s.countTunnels(-1)
		return nil, err
	}
	s.note(t.by, protocol.AuditEvent{Kind: protocol.AuditAttached, Detail: "port", Port: port})
	return t, nil
}

func (s *Session) countTunnels(more int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tunnels += more
	return s.tunnels
}

// tunnel is a connection to a port in the guest.
type tunnel struct {
	net.Conn
	session        *Session
	by             caller
	port           int
	sent, received atomic.Int64 // by the guest
	closed         sync.Once
}

func (t *tunnel) Read(p []byte) (int, error) {
	n, err := t.Conn.Read(p)
	t.moved(&t.sent, n)
	return n, err
}

func (t *tunnel) Write(p []byte) (int, error) {
	n, err := t.Conn.Write(p)
	t.moved(&t.received, n)
	return n, err
}

func (t *tunnel) moved(total *atomic.Int64, n int) {
	if n > 0 {
		total.Add(int64(n))
		t.session.mu.Lock()
		defer t.session.mu.Unlock()
		t.session.activity.lastTraffic = time.Now()
	}
}

func (t *tunnel) CloseWrite() error { return t.Conn.(interface{ CloseWrite() error }).CloseWrite() }

func (t *tunnel) Close() error {
	t.closed.Do(func() {
		t.session.countTunnels(-1)
		t.session.note(t.by, protocol.AuditEvent{
			Kind: protocol.AuditDetached, Detail: "port", Port: t.port, BytesSent: t.sent.Load(), BytesReceived: t.received.Load(),
		})
	})
	return t.Conn.Close()
}
