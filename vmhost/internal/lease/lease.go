// Package lease keeps a host's right to run a session, and knows when another host's must have ended.
package lease

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// ErrLapsed is why the context of a lease ends.
var ErrLapsed = protocol.ErrUnavailable.Errorf(
	"the session's host can reach neither Redis nor the bucket, and has frozen it until it can")

// doubtfulRenewals is how often a host reads the record after Redis has lost its
// lease. Another host may be seizing the session even as it is claimed again.
const doubtfulRenewals = 40

// Keeper claims leases for one host.
type Keeper struct {
	Directory directory.Directory
	Records   record.Store
	HostID    string
	Term      time.Duration
}

// Lease is counted on this host's own monotonic clock, from before each request that confirmed it.
type Lease struct {
	keeper     Keeper
	tenant, id string
	parent     context.Context
	changed    func()
	stop       context.CancelFunc
	keeping    sync.WaitGroup

	recorded atomic.Bool // the record names this host
	lost     atomic.Bool // it did, and now names another
	doubts   int         // confirmations that must still read the record; owned by keep

	mu     sync.Mutex
	until  time.Time
	ctx    context.Context // ends when the lease lapses
	lapse  context.CancelCauseFunc
	expiry *time.Timer
}

// Claim takes a session's lease, and keeps it until Release or the end of ctx. It reports [cluster.ErrMoved]
// if another host has it. changed, which must not block, is called when the lease lapses, is regained or is lost.
func (k Keeper) Claim(ctx context.Context, tenant, id string, changed func()) (*Lease, error) {
	asked := time.Now()
	holder, err := k.Directory.Claim(ctx, id, k.HostID, k.Term)
	if err != nil {
		return nil, directory.Down(err)
	}
	if holder != k.HostID {
		return nil, cluster.ErrMoved
	}
	l := &Lease{keeper: k, tenant: tenant, id: id, parent: ctx, changed: changed}
	l.extend(asked)
	ctx, l.stop = context.WithCancel(ctx)
	l.keeping.Go(func() { l.keep(ctx) })
	return l, nil
}

// Recorded says that the session's record names this host, so that the record can confirm the lease or end it.
func (l *Lease) Recorded() { l.recorded.Store(true) }

// Release gives the lease up. After an error it runs out by itself.
func (l *Lease) Release() error {
	l.stop()
	l.keeping.Wait()
	l.expiry.Stop()
	l.lapse(nil)
	return l.keeper.Directory.Release(context.WithoutCancel(l.parent), l.id, l.keeper.HostID)
}

// Valid reports whether no other host can be running the session.
func (l *Lease) Valid() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Now().Before(l.until) && !l.Lost()
}

// Lost reports whether another host has taken the session.
func (l *Lease) Lost() bool { return l.lost.Load() }

// Context ends when the lease lapses or is lost. One that is regained has a new context.
func (l *Lease) Context() context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ctx
}

func (l *Lease) keep(ctx context.Context) {
	ticker := time.NewTicker(l.keeper.Term / 4)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			l.confirm(ctx)
		}
	}
}

// confirm extends the lease if Redis still has it or, failing that, if the
// record still names this host. Whoever seizes the record then waits out a
// whole lease, so either answer is good for that long.
func (l *Lease) confirm(ctx context.Context) {
	k := l.keeper
	asked := time.Now()
	renewCtx, cancel := context.WithTimeout(ctx, k.Term/4)
	defer cancel()
	if held, _ := k.Directory.Renew(renewCtx, l.id, k.HostID, k.Term); held {
		l.extend(asked)
		if l.doubts == 0 {
			return
		}
		l.doubts--
	} else {
		l.doubts = doubtfulRenewals
	}

	recorded := l.recorded.Load()
	asked = time.Now()
	readCtx, cancel := context.WithTimeout(ctx, k.Term/2)
	defer cancel()
	current, err := k.Records.Get(readCtx, l.tenant, l.id)
	switch {
	case !recorded:
	case err != nil && !errors.Is(err, protocol.ErrSessionNotFound): // as when its tenant has been erased
		return
	case current.HostID != k.HostID:
		l.lose()
		return
	default:
		l.extend(asked)
	}

	claimCtx, cancel := context.WithTimeout(ctx, k.Term/4)
	defer cancel()
	_, _ = k.Directory.Claim(claimCtx, l.id, k.HostID, k.Term) // only so that gateways find the session again
}

func (l *Lease) extend(asked time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Lost() {
		return
	}
	l.until = asked.Add(l.keeper.Term)
	if l.expiry == nil {
		l.expiry = time.AfterFunc(time.Until(l.until), l.expire)
	} else {
		l.expiry.Reset(time.Until(l.until))
	}
	if l.ctx == nil || l.ctx.Err() != nil {
		l.ctx, l.lapse = context.WithCancelCause(l.parent)
		l.changed()
	}
}

func (l *Lease) lose() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lost.Store(true)
	l.lapse(ErrLapsed)
	l.changed()
}

func (l *Lease) expire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !time.Now().Before(l.until) {
		l.lapse(ErrLapsed)
		l.changed()
	}
}

// AwaitSilence gives a session's host time to claim its lease again, as it does after Redis is wiped, and then
// reports [cluster.ErrMoved]. One that is listed gets longer: it is only slow, and a seizure would lose its work.
func (k Keeper) AwaitSilence(ctx context.Context, id, hostID string) error {
	listed := func() bool {
		hosts, err := k.Directory.Hosts(ctx)
		return err != nil || slices.ContainsFunc(hosts, func(host directory.Host) bool { return host.ID == hostID })
	}
	began := time.Now()
	for time.Since(began) < k.Term/2 || time.Since(began) < 2*k.Term && listed() {
		routes, err := k.Directory.Lookup(ctx, id)
		if err != nil {
			return directory.Down(err)
		}
		if routes[0].Holder != "" {
			return cluster.ErrMoved
		}
		if err := cluster.Sleep(ctx, k.Term/32); err != nil {
			return err
		}
	}
	return nil
}

// OutwaitLastHolder returns once a host that never let go must have frozen its machine. That host may
// keep its lease in Redis while it cannot read the record, so a lease granted without Redis will not do.
func (l *Lease) OutwaitLastHolder() error {
	k := l.keeper
	held, err := k.Directory.Renew(l.parent, l.id, k.HostID, k.Term)
	if err != nil {
		return directory.Down(err)
	}
	if !held {
		return cluster.ErrMoved
	}
	return cluster.Sleep(l.parent, k.Term)
}
