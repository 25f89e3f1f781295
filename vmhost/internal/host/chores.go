//go:build linux

package host

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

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
	whileElected(h.Lease/16, "look for the sessions of dead hosts", (&orphans{host: h}).find)
	chores.Go(func() { h.takeOver(ctx) })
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
