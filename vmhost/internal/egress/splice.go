package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// splice copies both ways until both have ended, and checks the names in what the guest sends.
func (c *connection) splice(ctx context.Context, guest *guestConn, server net.Conn) error {
	counted := &metered{Conn: server, ctx: ctx, of: c, toServer: true}
	down := make(chan struct{})
	go func() {
		defer close(down)
		_, err := io.Copy(guest, counted)
		if err == nil {
			err = closeWrite(guest.Conn)
		}
		if err != nil {
			c.end(err)
		}
	}()
	err := inspect(counted, guest, c.to.port, c.checkName)
	_, refused := errors.AsType[*protocol.Problem](err)
	switch {
	case refused:
		c.end(err)
	case err == nil:
		_ = closeWrite(server) // if the server has gone, reading says so
	case !counted.writeFailed.Load():
		c.end(err)
	}
	// A server that has stopped listening may still have said why.
	select {
	case <-down:
	case <-closed(guest.Conn):
		server.Close() // it has all that the guest sent, and might never close its own end
		<-down
	}
	return err
}

// closed returns a channel that is closed once the other end reads no more, if conn can tell.
func closed(conn net.Conn) <-chan struct{} {
	if telling, ok := conn.(interface{ Closed() <-chan struct{} }); ok {
		return telling.Closed()
	}
	return nil
}

// checkName returns a problem unless the connection may ask its server for that name, which may have a port.
func (c *connection) checkName(what, name string) error {
	asked, ok := parseAuthority(name)
	if ok && asked.host() == c.to.host() {
		return nil
	}
	if !c.mayAskFor(asked) {
		return denied("the %s %.80q differs from %s, to which the connection was made", what, name, c.to.host())
	}
	if serves, closed := c.filter.registry.Serves(asked.name); serves && closed == nil {
		return denied("%s is a package registry, which must be reached by its name", asked.name)
	}
	return nil
}

// mayAskFor reports whether a direct connection may ask for another name, because its server's address is allowed.
// The guest takes a connection by number for one to a name, once a lookup of that has given the address.
func (c *connection) mayAskFor(asked target) bool {
	if c.route != direct || c.to.name == "" {
		return c.route == direct
	}
	reached := c.address.Load()
	if reached == nil {
		return false
	}
	byNumber := c.to.at(*reached)
	return c.filter.allows(byNumber) && (asked.address == *reached || c.filter.policy.Load().listsAddress(byNumber))
}

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// guestConn is the guest's end of a connection. Closing it only interrupts it
// for good, since its owner has yet to tell the guest how it ended.
type guestConn struct {
	net.Conn
	mu     sync.Mutex // orders deadlines and Close
	closed atomic.Bool
}

func (g *guestConn) Read(p []byte) (int, error) {
	if g.closed.Load() {
		return 0, net.ErrClosed
	}
	return g.Conn.Read(p)
}

func (g *guestConn) Write(p []byte) (int, error) {
	if g.closed.Load() {
		return 0, net.ErrClosed
	}
	return g.Conn.Write(p)
}

func (g *guestConn) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed.Swap(true) {
		return nil
	}
	return g.Conn.SetDeadline(time.Unix(1, 0))
}

// detach refuses further use, and leaves the connection without a deadline. Nothing may be reading or writing.
func (g *guestConn) detach() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed.Store(true)
	_ = g.Conn.SetDeadline(time.Time{}) // fails only if the guest has gone
}

func (g *guestConn) SetDeadline(t time.Time) error      { return g.set(g.Conn.SetDeadline, t) }
func (g *guestConn) SetReadDeadline(t time.Time) error  { return g.set(g.Conn.SetReadDeadline, t) }
func (g *guestConn) SetWriteDeadline(t time.Time) error { return g.set(g.Conn.SetWriteDeadline, t) }

func (g *guestConn) set(deadline func(time.Time) error, t time.Time) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed.Load() {
		return net.ErrClosed
	}
	return deadline(t)
}
