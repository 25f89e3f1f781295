// Package door bounds a gateway's connections.
//
// A connection is anonymous until it shows a valid token. When there are too many
// of those, a new one displaces the oldest of the address that has most. So a
// flood pushes out its own connections, and never one that has been admitted.
package door

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"sync"

	"github.com/berth-sh/berth/protocol"
)

// Door is a [net.Listener].
type Door struct {
	net.Listener
	maxAdmitted, maxAnonymous int

	mu                  sync.Mutex
	admitted, anonymous int
	arrivals            uint64
	waiting             map[netip.Prefix]*list.List // the anonymous by source, oldest first
}

// New returns a door for that many connections in all, of which maxAnonymous places are kept for the anonymous.
func New(listener net.Listener, maxAll, maxAnonymous int) *Door {
	return &Door{Listener: listener, maxAdmitted: maxAll - maxAnonymous, maxAnonymous: maxAnonymous, waiting: map[netip.Prefix]*list.List{}}
}

type conn struct {
	net.Conn
	door    *Door
	source  netip.Prefix
	arrival uint64

	// Guarded by the door's lock. A connection that is neither has been closed.
	place    *list.Element
	admitted bool
}

// Accept never waits for room.
func (d *Door) Accept() (net.Conn, error) {
	accepted, err := d.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: accepted, door: d, source: sourceOf(accepted.RemoteAddr())}
	d.mu.Lock()
	var displaced *conn
	if d.anonymous >= d.maxAnonymous {
		displaced = d.leastDeserving()
		d.stopWaiting(displaced)
	}
	if d.waiting[c.source] == nil {
		d.waiting[c.source] = list.New()
	}
	d.anonymous++
	d.arrivals++
	c.arrival, c.place = d.arrivals, d.waiting[c.source].PushBack(c)
	d.mu.Unlock()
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

func (d *Door) leastDeserving() (chosen *conn) {
	most := 0
	for _, queue := range d.waiting {
		oldest := queue.Front().Value.(*conn)
		if queue.Len() > most || queue.Len() == most && oldest.arrival < chosen.arrival {
			chosen, most = oldest, queue.Len()
		}
	}
	return chosen
}

func (d *Door) stopWaiting(c *conn) {
	queue := d.waiting[c.source]
	if queue.Remove(c.place); queue.Len() == 0 {
		delete(d.waiting, c.source)
	}
	c.place = nil
	d.anonymous--
}

func (c *conn) Close() error {
	d := c.door
	d.mu.Lock()
	if c.place != nil {
		d.stopWaiting(c)
	} else if c.admitted {
		c.admitted = false
		d.admitted--
	}
	d.mu.Unlock()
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
	d := c.door
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case c.place == nil:
	case d.admitted >= d.maxAdmitted:
		return protocol.ErrUnavailable.Errorf("this gateway has all the %d connections that it takes; connect again, or to another", d.maxAdmitted)
	default:
		d.stopWaiting(c)
		c.admitted = true
		d.admitted++
	}
	return nil
}
