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
	var down sync.WaitGroup
	down.Go(func() {
		_, err := io.Copy(guest, counted)
		if err == nil {
			err = closeWrite(guest.Conn)
		}
		if err != nil {
			c.end(err)
		}
	})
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
	down.Wait()
	return err
}

// checkName returns a problem unless the connection may ask its server for that name, which may have a port.
func (c *connection) checkName(what, name string) error {
	asked, ok := parseAuthority(name)
	if c.to.name == "" && c.route == direct {
		// The address is allowed, whatever it serves.
		if serves, closed := c.filter.registry.Serves(asked.name); serves && closed == nil {
			return denied("%s is a package registry, which must be reached by its name", asked.name)
		}
		return nil
	}
	if !ok || asked.host() != c.to.host() {
		return denied("the %s %.80q differs from %s, to which the connection was made", what, name, c.to.host())
	}
	return nil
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
