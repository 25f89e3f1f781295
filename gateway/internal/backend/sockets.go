package backend

import (
	"context"
	"time"

	"github.com/berth-sh/berth/gateway/internal/relay"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/protocol/portconn"
)

const (
	// quotaLag is how long a gateway goes by what a host said of a tenant's quotas.
	quotaLag = time.Second
	// socketLease is how long the sockets of a dead gateway still count.
	socketLease = 30 * time.Second
)

// Hold keeps the gateway from stopping until a socket or a stream has ended in good order.
// Its context ends, with [ErrShuttingDown], when the gateway wants to stop.
type Hold struct {
	context.Context
	End context.CancelCauseFunc

	backend    *Backend
	ignoreStop func() bool
	uncount    func() // or nil
}

// Hold returns a hold, which must be released.
func (b *Backend) Hold(parent context.Context) (*Hold, error) {
	if !b.holds.TryRLock() {
		return nil, ErrShuttingDown
	}
	h := &Hold{backend: b}
	h.Context, h.End = context.WithCancelCause(parent)
	h.ignoreStop = context.AfterFunc(b.stopping, func() { h.End(ErrShuttingDown) })
	return h, nil
}

func (h *Hold) Release() {
	h.ignoreStop()
	h.End(nil)
	if h.uncount != nil {
		h.uncount()
	}
	h.backend.holds.RUnlock()
}

// CountSocket counts the hold, until its release, as a socket of the caller. The count is across all gateways,
// and is kept only for tenants that have a quota on it.
func (c *Caller) CountSocket(ctx context.Context, session string, h *Hold) error {
	quotas, err := c.quotas(ctx, session)
	if err != nil || quotas.Tenant.Sockets+quotas.User.Sockets == 0 {
		return err
	}
	d := c.backend.Directory
	tenant := c.Identity.Tenant
	counts := directory.Counters("sockets", c.Identity.Key(), quotas.Tenant.Sockets, quotas.User.Sockets)
	full, err := d.Take(ctx, tenant, counts, socketLease, c.sender.RequestID)
	if err != nil {
		return directory.Down(err)
	}
	if full >= 0 {
		const advice = "sockets open; close one, or share one between processes"
		return directory.Exceeded(protocol.ErrSocketQuota, counts, full, advice)
	}
	h.uncount = directory.Keep(d, tenant, counts, socketLease, c.sender.RequestID)
	return nil
}

func (c *Caller) quotas(ctx context.Context, session string) (quotas cluster.Quotas, err error) {
	b := c.backend
	tenant := c.Identity.Tenant
	if known, ok := b.quotas.Load(tenant); ok {
		return known.(cluster.Quotas), nil
	}
	asked := time.Now()
	if err := c.sender.Fetch(ctx, session, Request{Op: cluster.OpGetQuotas}, &quotas); err != nil {
		return quotas, err
	}
	b.quotas.Store(tenant, quotas)
	time.AfterFunc(quotaLag-time.Since(asked), func() { b.quotas.Delete(tenant) })
	return quotas, nil
}

// OpenRelay joins the caller to the processes of session id, for as long as ctx lasts. It is [relay.Open].
func (c *Caller) OpenRelay(ctx context.Context, id string, send relay.Sender) (*relay.Relay, *protocol.Frame, error) {
	return relay.Open(ctx, c.backend.parking, c.sender, id, send)
}

// DialPort connects to a port of a session, and wakes it for that. ctx bounds only the connecting.
func (c *Caller) DialPort(ctx context.Context, session string, port int, use cluster.PortUse) (*portconn.Conn, error) {
	return c.sender.DialPort(ctx, session, port, use)
}
