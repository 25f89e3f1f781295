package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/protocol"
)

type Options struct {
	Rules     Rules
	Authority *Authority
	Registry  Registry
	// Sent and Received are what the session has used before.
	Sent, Received int64
	// Record takes each refused lookup and each connection, without tenant, session or time. It does not block.
	Record func(protocol.AuditEvent)
	// Mask hides secrets in what the guest is told. A slip in a command line makes a host name of one.
	Mask func(string) string
}

// Filter is one session's way out while it has a machine. It is a guest.Outside.
type Filter struct {
	dialer    *Dialer
	authority *Authority
	registry  Registry
	record    func(protocol.AuditEvent)
	mask      func(string) string
	meter     meter
	policy    atomic.Pointer[policy] // stored under mu

	mu   sync.Mutex
	open map[*connection]struct{}
}

// connection is one call of [Filter.Serve].
type connection struct {
	filter *Filter
	to     target
	route  route
	// end cuts the connection short. The first cause is what Serve returns.
	end            context.CancelCauseFunc
	sent, received atomic.Int64
	address        atomic.Pointer[netip.Addr] // the last that its name led to
	failure        atomic.Pointer[string]     // why the broker last could not pass a request on
	// carrying is the credentials in the request that is under way, and carried whether any request has had one.
	carrying atomic.Pointer[[]Credential]
	carried  atomic.Bool
}

// Open returns a filter, which needs no closing.
func (d *Dialer) Open(options Options) *Filter {
	f := &Filter{
		dialer: d, authority: options.Authority, registry: options.Registry, record: options.Record, mask: options.Mask,
		meter: meter{sent: options.Sent, received: options.Received}, open: map[*connection]struct{}{},
	}
	f.Update(options.Rules)
	return f
}

// Update replaces the rules, and ends the connections that they no longer allow.
// It also ends those to a host that has gained its first credential or lost its last, and those that carry a lost one.
func (f *Filter) Update(rules Rules) {
	p, now := newPolicy(rules, f.registry), time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.policy.Store(p)
	f.meter.limit(rules.Bytes, rules.BytesPerSecond)
	for c := range f.open {
		if err := c.allowed(p, now); err != nil {
			c.end(err)
		}
	}
}

var errRerouted = errors.New("a brokered secret for the host was added or removed")

// allowed returns nil if the connection may go on as it began.
func (c *connection) allowed(p *policy, now time.Time) error {
	route, err := p.route(c.to, now)
	if err == nil && (route != c.route || c.carriesWithdrawn(p, now)) {
		return errRerouted
	}
	return err
}

func (c *connection) carriesWithdrawn(p *policy, now time.Time) bool {
	carrying := c.carrying.Load()
	if carrying == nil {
		return false
	}
	live := p.credentialsFor(c.to, now)
	for _, used := range *carrying {
		if !slices.ContainsFunc(live, func(other Credential) bool { return other.Name == used.Name }) {
			return true
		}
	}
	return false
}

// refuse records a problem with a name, and returns it as the guest may see it.
func (f *Filter) refuse(kind protocol.AuditKind, name string, why error) error {
	detail := protocol.AsProblem(why).Detail
	f.record(protocol.AuditEvent{Kind: kind, Name: name, Result: protocol.ResultRefused, Detail: detail})
	return f.masked(why)
}

func (f *Filter) masked(err error) error {
	if problem, ok := errors.AsType[*protocol.Problem](err); ok {
		return problem.Code.Errorf("%s", f.mask(problem.Detail))
	}
	return err
}

// RecordRefusal records a connection that was refused before it came to the filter.
func (f *Filter) RecordRefusal(host string, port int, why error) {
	to, _ := parseTarget(host, port)
	f.record((&connection{to: to}).event(why))
}

// Serve carries one connection, and returns when it has ended. It interrupts conn by its deadlines.
func (f *Filter) Serve(ctx context.Context, host string, port int, conn net.Conn) error {
	to, ok := parseTarget(host, port)
	if !ok || port < 1 || port > 65535 {
		quoted := fmt.Sprintf("%.80q", host)
		why := denied("%s, port %d, is not a host name or a plain address with a port", quoted, port)
		return f.refuse(protocol.AuditConnection, quoted, why)
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	c := &connection{filter: f, to: to, end: end}
	err := f.admit(c)
	if err == nil {
		defer f.release(c)
		err = c.carry(ctx, conn)
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}
	f.record(c.event(err))
	return f.masked(err)
}

func (f *Filter) admit(c *connection) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	c.route, err = f.policy.Load().route(c.to, time.Now())
	if err != nil {
		return err
	}
	if err := f.meter.spent(); err != nil && c.route != toRegistry {
		return err
	}
	f.open[c] = struct{}{}
	return nil
}

func (f *Filter) release(c *connection) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.open, c)
}

func (c *connection) carry(ctx context.Context, conn net.Conn) error {
	guest := &guestConn{Conn: conn}
	defer guest.detach()
	defer context.AfterFunc(ctx, func() { guest.Close() })()
	if c.route == toRegistry {
		return c.serveHTTP(ctx, guest, c.filter.registry.ServeHTTP)
	}
	path, closed, err := c.filter.dialer.find(ctx, c.to)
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
	server, address, err := c.filter.dialer.connect(ctx, p)
	c.reached(address)
	return server, err
}

func (c *connection) reached(address netip.Addr) {
	if address.IsValid() {
		c.address.Store(&address)
	}
}

// event tells of a connection that has ended. One that either side broke off was still allowed.
func (c *connection) event(err error) protocol.AuditEvent {
	event := protocol.AuditEvent{
		Kind: protocol.AuditConnection, Name: c.to.name, Port: c.to.port, Result: protocol.ResultAllowed,
		BytesSent: c.sent.Load(), BytesReceived: c.received.Load(),
	}
	if address := cmp.Or(c.address.Load(), &c.to.address); address.IsValid() {
		event.Address = address.String()
	}
	problem, isProblem := errors.AsType[*protocol.Problem](err)
	switch {
	case isProblem && problem.Fault == protocol.FaultCaller:
		event.Result, event.Detail = protocol.ResultRefused, problem.Detail
	case isProblem:
		event.Result, event.Detail = protocol.ResultFailed, problem.Detail
	case c.failure.Load() != nil:
		event.Result, event.Detail = protocol.ResultFailed, *c.failure.Load()
	case c.carried.Load():
		event.Detail = "with a brokered secret"
	case c.route == brokered:
		event.Detail = "through the broker, which added no secret"
	case c.route == toRegistry:
		event.Detail = "to the package cache"
	}
	return event
}

type Traffic struct {
	// Sent and Received include those of Options, and leave out what the Registry served.
	Sent, Received int64
	// Open counts connections, and Last is when a byte last moved on any.
	Open int
	Last time.Time
}

// Traffic returns the traffic so far. It waits for no connection.
func (f *Filter) Traffic() Traffic {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.meter.mu.Lock()
	defer f.meter.mu.Unlock()
	return Traffic{Sent: f.meter.sent, Received: f.meter.received, Open: len(f.open), Last: f.meter.last}
}
