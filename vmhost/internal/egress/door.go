package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// Options is what a door works with.
type Options struct {
	Rules     Rules
	Authority *Authority
	Registry  Registry // or nil
	// Sent and Received are what the session has used before.
	Sent, Received int64
	// Record takes each refused lookup and each connection, without tenant, session or time. It does not block.
	Record func(protocol.AuditEvent)
	// Mask, unless nil, hides secrets in what the guest is told. A slip in a command line makes a host name of one.
	Mask func(string) string
}

// Door is one session's way out while it has a machine. It is a guest.Outside.
type Door struct {
	gate      *Gate
	authority *Authority
	registry  Registry
	record    func(protocol.AuditEvent)
	mask      func(string) string // or nil
	meter     meter
	policy    atomic.Pointer[policy] // stored under mu
	count     atomic.Int64           // of open

	mu   sync.Mutex
	open map[*connection]struct{}
}

// connection is one call of [Door.Serve].
type connection struct {
	door  *Door
	to    target
	route route
	// end cuts the connection short. The first cause is what Serve returns.
	end            context.CancelCauseFunc
	sent, received atomic.Int64

	mu      sync.Mutex
	address netip.Addr
	failure string // why the broker last could not pass a request on
}

// Open returns a door, which needs no closing.
func (g *Gate) Open(options Options) *Door {
	d := &Door{
		gate: g, authority: options.Authority, registry: options.Registry, record: options.Record, mask: options.Mask,
		meter: meter{sent: options.Sent, received: options.Received}, open: map[*connection]struct{}{},
	}
	d.Update(options.Rules)
	return d
}

// Update replaces the rules, and ends the connections that they no longer allow.
// It also ends those to a host that has gained or lost its credential.
func (d *Door) Update(rules Rules) {
	p, now := newPolicy(rules, d.registry), time.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.policy.Store(p)
	d.meter.limit(rules.Bytes, rules.BytesPerSecond)
	for c := range d.open {
		if err := c.allowed(p, now); err != nil {
			c.end(err)
		}
	}
}

var errRerouted = errors.New("a brokered secret for the host was added or removed")

// allowed returns nil if the connection may go on as it began.
func (c *connection) allowed(p *policy, now time.Time) error {
	route, err := p.route(c.to, now)
	if err == nil && route != c.route {
		return errRerouted
	}
	return err
}

// Resolve returns nil if the guest may know the name. It looks nothing up.
func (d *Door) Resolve(_ context.Context, name string) error {
	plain, ok := plainName(name)
	if !ok {
		quoted := fmt.Sprintf("%.80q", name)
		return d.refuse(protocol.AuditLookup, quoted, protocol.ErrNetworkDenied.Errorf("%s is not a host name", quoted))
	}
	if err := d.policy.Load().resolve(plain, time.Now()); err != nil {
		return d.refuse(protocol.AuditLookup, plain, err)
	}
	return nil
}

// refuse records a problem with a name, and returns it as the guest may see it.
func (d *Door) refuse(kind protocol.AuditKind, name string, why error) error {
	detail := protocol.AsProblem(why).Detail
	d.record(protocol.AuditEvent{Kind: kind, Name: name, Result: protocol.ResultRefused, Detail: detail})
	return d.masked(why)
}

func (d *Door) masked(err error) error {
	if problem, ok := errors.AsType[*protocol.Problem](err); ok && d.mask != nil {
		return problem.Code.Errorf("%s", d.mask(problem.Detail))
	}
	return err
}

// TurnedAway records a connection that was refused before it came to the door.
func (d *Door) TurnedAway(host string, port int, why error) {
	to, _ := parseTarget(host, port)
	d.record((&connection{to: to, address: to.address}).event(why))
}

// Serve carries one connection, and returns when it has ended. It interrupts conn by its deadlines.
func (d *Door) Serve(ctx context.Context, host string, port int, conn net.Conn) error {
	to, ok := parseTarget(host, port)
	if !ok || port < 1 || port > 65535 {
		quoted := fmt.Sprintf("%.80q", host)
		return d.refuse(protocol.AuditConnection, quoted, protocol.ErrNetworkDenied.Errorf(
			"%s, port %d, is not a host name or a plain address with a port", quoted, port))
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	c := &connection{door: d, to: to, address: to.address, end: end}
	err := d.admit(c)
	if err == nil {
		defer d.release(c)
		err = c.carry(ctx, conn)
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}
	d.record(c.event(err))
	return d.masked(err)
}

func (d *Door) admit(c *connection) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c.route, err = d.policy.Load().route(c.to, time.Now())
	if err != nil {
		return err
	}
	if err := d.meter.spent(); err != nil && c.route != toRegistry {
		return err
	}
	d.open[c] = struct{}{}
	d.count.Add(1)
	return nil
}

func (d *Door) release(c *connection) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.open, c)
	d.count.Add(-1)
}

func (c *connection) carry(ctx context.Context, conn net.Conn) error {
	guest := &guestConn{Conn: conn}
	defer guest.detach()
	defer context.AfterFunc(ctx, func() { guest.Close() })()
	if c.route == toRegistry {
		return c.serveHTTP(ctx, guest, c.door.registry)
	}
	path, closed, err := c.door.gate.find(ctx, c.to)
	if err != nil {
		c.reached(closed)
		return err
	}
	if c.route == brokered {
		return c.broker(ctx, guest, path)
	}
	server, err := c.connect(ctx, path)
	if err != nil {
		return err
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { server.Close() })()
	return c.splice(ctx, guest, server)
}

func (c *connection) connect(ctx context.Context, p path) (net.Conn, error) {
	server, address, err := c.door.gate.connect(ctx, p)
	c.reached(address)
	return server, err
}

func (c *connection) reached(address netip.Addr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if address.IsValid() {
		c.address = address
	}
}

// event tells of a connection that has ended. One that either side broke off was still allowed.
func (c *connection) event(err error) protocol.AuditEvent {
	c.mu.Lock()
	defer c.mu.Unlock()
	event := protocol.AuditEvent{
		Kind: protocol.AuditConnection, Name: c.to.name, Port: c.to.port, Result: protocol.ResultAllowed,
		BytesSent: c.sent.Load(), BytesReceived: c.received.Load(),
	}
	if c.address.IsValid() {
		event.Address = c.address.String()
	}
	problem, isProblem := errors.AsType[*protocol.Problem](err)
	switch {
	case isProblem && problem.Fault == protocol.FaultCaller:
		event.Result, event.Detail = protocol.ResultRefused, problem.Detail
	case isProblem:
		event.Result, event.Detail = protocol.ResultFailed, problem.Detail
	case c.failure != "":
		event.Result, event.Detail = protocol.ResultFailed, c.failure
	case c.route == brokered:
		event.Detail = "with a brokered secret"
	case c.route == toRegistry:
		event.Detail = "to the package cache"
	}
	return event
}

// Traffic is what has passed through a door.
type Traffic struct {
	// Sent and Received include those of Options, and leave out what the Registry served.
	Sent, Received int64
	// Open counts connections, and Last is when a byte last moved on any.
	Open int
	Last time.Time
}

// Traffic returns the traffic so far. It does not block.
func (d *Door) Traffic() Traffic {
	d.meter.mu.Lock()
	defer d.meter.mu.Unlock()
	return Traffic{Sent: d.meter.sent, Received: d.meter.received, Open: int(d.count.Load()), Last: d.meter.last}
}
