// Package listener bounds a gateway's connections.
//
// A connection is anonymous until it shows a valid token. When there are too many
// of those, a new one displaces the oldest of the address that has most. So a
// flood pushes out its own connections, and never one that has been admitted.
package listener

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"sync"

	"github.com/berth-sh/berth/protocol"
)

type Listener struct {
	net.Listener
	maxAdmitted, maxAnonymous int

	mu                  sync.Mutex
	admitted, anonymous int
	arrivals            uint64
	waiting             map[netip.Prefix]*list.List // the anonymous by source, oldest first
}

// New returns a listener for that many connections in all, of which maxAnonymous places are kept for the anonymous.
func New(inner net.Listener, maxAll, maxAnonymous int) *Listener {
	return &Listener{
		Listener: inner, maxAdmitted: maxAll - maxAnonymous, maxAnonymous: maxAnonymous,
		waiting: map[netip.Prefix]*list.List{},
	}
}

type conn struct {
	net.Conn
	listener *Listener
	source   netip.Prefix
	arrival  uint64

	// Guarded by the listener's lock. A connection that is neither has been closed.
	place    *list.Element
	admitted bool
}

// Accept never waits for room.
func (l *Listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: accepted, listener: l, source: sourceOf(accepted.RemoteAddr())}
	l.mu.Lock()
	var displaced *conn
	if l.anonymous >= l.maxAnonymous {
		displaced = l.nextToDisplace()
		l.stopWaiting(displaced)
	}
	if l.waiting[c.source] == nil {
		l.waiting[c.source] = list.New()
	}
	l.anonymous++
	l.arrivals++
	c.arrival = l.arrivals
	c.place = l.waiting[c.source].PushBack(c)
	l.mu.Unlock()
	if displaced != nil {
		_ = displaced.Close()
	}
	return c, nil
}

// sourceOf counts an IPv6 network as one address, since one machine can have all of it.
func sourceOf(remote net.Addr) netip.Prefix {
	parsed, _ := netip.ParseAddrPort(remote.String()) // those that are not IP count as one
	address := parsed.Addr().Unmap()
	source, _ := address.Prefix(min(address.BitLen(), 64))
	return source
}

func (l *Listener) nextToDisplace() (chosen *conn) {
	most := 0
	for _, queue := range l.waiting {
		oldest := queue.Front().Value.(*conn)
		if queue.Len() > most || queue.Len() == most && oldest.arrival < chosen.arrival {
			chosen, most = oldest, queue.Len()
		}
	}
	return chosen
}

func (l *Listener) stopWaiting(c *conn) {
	queue := l.waiting[c.source]
	queue.Remove(c.place)
	if queue.Len() == 0 {
		delete(l.waiting, c.source)
	}
	c.place = nil
	l.anonymous--
}

func (c *conn) Close() error {
	l := c.listener
	l.mu.Lock()
	if c.place != nil {
		l.stopWaiting(c)
	} else if c.admitted {
		c.admitted = false
		l.admitted--
	}
	l.mu.Unlock()
	return c.Conn.Close()
}

// CloseWrite lets net/http end a connection without resetting it.
func (c *conn) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}

type connKey struct{}

// Context is an [http.Server]'s ConnContext, which [Admit] needs.
func Context(ctx context.Context, c net.Conn) context.Context {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	return context.WithValue(ctx, connKey{}, c)
}

// Admit says that a request's connection has shown a valid token. It returns a problem if there is no room for it.
func Admit(ctx context.Context) error {
	c, ok := ctx.Value(connKey{}).(*conn)
	if !ok {
		return nil
	}
	l := c.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case c.place == nil:
	case l.admitted >= l.maxAdmitted:
		return protocol.ErrUnavailable.Errorf(
			"this gateway has all the %d connections that it takes; connect again, or to another", l.maxAdmitted)
	default:
		l.stopWaiting(c)
		c.admitted = true
		l.admitted++
	}
	return nil
}
