//go:build linux

package host

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/session"
)

// choresLease is claimed as a session's is, and elects the one host that does the chores.
const choresLease = "tidy"

// DoChores deletes sleeping sessions whose time has run out and the output of ended ones past its
// retention, and finds those of dead and drained hosts, until ctx ends. Two hosts doing so at once do no harm.
func (h *Host) DoChores(ctx context.Context) {
	var elected atomic.Bool
	var chores sync.WaitGroup
	defer chores.Wait()
	whileElected := func(every time.Duration, what string, do func(context.Context) error) {
		chores.Go(func() {
			for cluster.Sleep(ctx, every) == nil {
				if !elected.Load() {
					continue
				}
				if err := do(ctx); err != nil && ctx.Err() == nil {
					h.Log.Warn("cannot "+what, "error", err)
				}
			}
		})
	}
	whileElected(h.Lease/2, "look for expired sessions", h.followReminders)
	whileElected(4*h.Lease, "finish deleting tenants", h.finishErasing)
	whileElected(h.Lease/2, "expire audit trails", h.Trail.Expire)
	whileElected(10*time.Minute, "delete old uploads and logs of builds", h.Builds.Sweep)
	whileElected(h.Lease/16, "look for the sessions of dead hosts", (&orphans{host: h}).find)
	chores.Go(func() { h.takeOver(ctx) })
	chores.Go(func() { h.storeLeftovers(ctx) })
	chores.Go(func() { h.countOutput(ctx) })
	for cluster.Sleep(ctx, h.Lease/16) == nil {
		holder, err := h.Directory.Claim(ctx, choresLease, h.ID, h.Lease)
		elected.Store(err == nil && holder == h.ID)
	}
	_ = h.Directory.Release(h.Context, choresLease, h.ID) // or it runs out
}

func (h *Host) followReminders(ctx context.Context) error {
	tidy := func(s *session.Session) error { return s.Tidy(ctx) }
	for after := ""; ; {
		due, err := h.Records.Due(ctx, time.Now(), after)
		if err != nil || len(due) == 0 {
			return err
		}
		for _, reminder := range due {
			after = reminder.Key
			err := h.withSession(ctx, reminder.Tenant, reminder.ID, tidy)
			switch {
			case err == nil, errors.Is(err, protocol.ErrSessionNotFound):
				if err := h.Records.Dismiss(ctx, reminder); err != nil {
					return err
				}
			case ctx.Err() != nil:
				return nil
			case !errors.Is(err, cluster.ErrMoved): // its own host ends a session that is awake
				h.Log.Warn("cannot tidy a session", "tenant", reminder.Tenant, "session", reminder.ID, "error", err)
			}
		}
	}
}

// storeLeftovers opens each session of which this host has files that are not stored, which stores them.
func (h *Host) storeLeftovers(ctx context.Context) {
	const firstDelay, longestDelay = 250 * time.Millisecond, 5 * time.Second
	for delay := time.Duration(0); cluster.Sleep(ctx, delay) == nil; {
		var group errgroup.Group
		group.SetLimit(cap(h.DrainTurns))
		for _, folder := range h.Leftovers.All() {
			group.Go(func() error {
				return h.withSession(ctx, folder.Tenant, folder.ID, func(*session.Session) error { return nil })
			})
		}
		_ = group.Wait() // the sessions log what fails
		delay = min(max(2*delay, firstDelay), longestDelay)
		if len(h.Leftovers.All()) == 0 {
			delay = firstDelay
		}
	}
}

// countOutput has the output that sessions hold count against the host's memory, in whole MiB for each.
func (h *Host) countOutput(ctx context.Context) {
	for cluster.Sleep(ctx, time.Second) == nil {
		h.mu.Lock()
		sessions := slices.Collect(maps.Values(h.sessions))
		h.mu.Unlock()
		var mib int
		for _, s := range sessions {
			mib += int(s.OutputBytes() >> 20)
		}
		h.Admission.SetOutput(mib)
	}
}
