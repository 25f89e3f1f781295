package egress

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"sync"
)

// Transport is for requests that the host makes in the guest's place. Each has a connection of its own, which is
// held to the rules, counted and recorded as the guest's are. It reaches neither the registry nor the broker.
func (f *Filter) Transport() *http.Transport {
	transport := f.dialer.Transport()
	transport.DialContext = f.dial
	transport.DisableKeepAlives = true
	return transport
}

func (f *Filter) dial(ctx context.Context, _, address string) (net.Conn, error) {
	to, ok := parseAuthority(address)
	if !ok {
		return nil, denied("%.80q is not a host name or a plain address with a port", address)
	}
	open, end := context.WithCancelCause(context.WithoutCancel(ctx))
	c := &connection{filter: f, to: to, end: end}
	finish := func(err error) {
		end(nil)
		f.release(c)
		f.record(c.event(err))
	}
	server, err := c.connectDirectly(ctx)
	if err != nil {
		finish(err)
		return nil, f.masked(err)
	}
	context.AfterFunc(open, func() { server.Close() })
	counted := &metered{Conn: server, ctx: open, of: c, toServer: true}
	return hostConn{counted, sync.OnceFunc(func() { finish(context.Cause(open)) })}, nil
}

func (c *connection) connectDirectly(ctx context.Context) (net.Conn, error) {
	if err := c.filter.admit(c); err != nil {
		return nil, err
	}
	if c.route != direct {
		return nil, denied("%s goes through the package cache or the broker, so only a command can reach it", c.to)
	}
	path, closed, err := c.filter.dialer.find(ctx, c.to, netip.Addr{})
	if err != nil {
		c.reached(closed)
		return nil, err
	}
	return c.connect(ctx, path)
}

// hostConn is a connection of [Filter.Transport].
type hostConn struct {
	net.Conn
	finish func()
}

func (h hostConn) Close() error {
	h.finish()
	return nil
}
