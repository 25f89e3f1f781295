//go:build linux

package session

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/tenant"
)

// tidyLease is claimed as a session's is, and elects the one host that acts on reminders.
const tidyLease = "tidy"

// expiry returns why the session is to be deleted now, or nothing.
func (s *Session) expiry() protocol.Reason {
	r, retention := s.record, s.policy().PausedRetention
	switch {
	case r.ID == "" || r.State == protocol.StateTerminated:
	case tenant.Deleted(s.host.Tenants.Known(s.tenant)) != nil:
		return protocol.ReasonDeleted
	case !r.ExpiresAt.IsZero() && !time.Now().Before(r.ExpiresAt):
		return protocol.ReasonExpired
	case r.State == protocol.StatePaused && retention > 0 && time.Since(r.StoredAt) > retention:
		return protocol.ReasonRetention
	}
	return ""
}

// remindOfRetention rounds the time up, so that a session's many pauses share few reminders.
func (s *Session) remindOfRetention(r record.Record) error {
	retention := s.policy().PausedRetention
	if retention == 0 {
		return nil
	}
	step := retention / 16
	return s.host.Records.Remind(s.host.ctx, r, r.StoredAt.Add(retention+step).Truncate(step))
}

// expireIfDue deletes a session whose time has run out, on whichever host first sees that.
func (s *Session) expireIfDue() {
	reason := s.expiry()
	if s.gone != nil || s.unfinished != nil || reason == "" || (s.machine == nil || s.writesVolume()) && time.Now().Before(s.retryAt) {
		return
	}
	if err := s.terminate(reason); err != nil && s.unfinished == nil {
		s.log.Warn("cannot delete an expired session", "error", err)
		s.backOff(30 * time.Second)
	}
}

// Tidy deletes sleeping sessions whose time has run out and the output of ended ones past its
// retention, and finds those of dead and drained hosts, until ctx ends. Two hosts doing so at once do no harm.
func (h *Host) Tidy(ctx context.Context) {
	var elected atomic.Bool
	var duties sync.WaitGroup
	defer duties.Wait()
	duty := func(every time.Duration, what string, do func(context.Context) error) {
		duties.Go(func() {
			for sleep(ctx, every) == nil {
				if !elected.Load() {
					continue
				}
				if err := do(ctx); err != nil && ctx.Err() == nil {
					h.Log.Warn("cannot "+what, "error", err)
				}
			}
		})
	}
	duty(h.Lease/2, "look for expired sessions", h.tidy)
	duty(4*h.Lease, "finish deleting tenants", h.finishErasing)
	duty(h.Lease/2, "expire audit trails", h.Trail.Expire)
	duty(h.Lease/16, "look for the sessions of dead hosts", (&orphans{host: h}).find)
	duties.Go(func() { h.takeOver(ctx) })
	for sleep(ctx, h.Lease/16) == nil {
		holder, err := h.Directory.Claim(ctx, tidyLease, h.ID, h.Lease)
		elected.Store(err == nil && holder == h.ID)
	}
	_ = h.Directory.Release(h.ctx, tidyLease, h.ID) // or it runs out
}

func (h *Host) tidy(ctx context.Context) error {
	for after := ""; ; {
		due, err := h.Records.Due(ctx, time.Now(), after)
		if err != nil || len(due) == 0 {
			return err
		}
		for _, reminder := range due {
			after = reminder.Key
			switch err := h.attend(ctx, reminder); {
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

// adminOf is whom the host's own work speaks for.
func adminOf(tenant string) cluster.Principal {
	return cluster.Principal{Tenant: tenant, Scopes: []protocol.Scope{protocol.ScopeAdmin}}
}

func (h *Host) attend(ctx context.Context, reminder record.Reminder) error {
	s, err := h.Open(ctx, adminOf(reminder.Tenant), reminder.ID, cluster.AccessOwn)
	if err != nil {
		return err
	}
	defer s.Close()
	return s.do(ctx, func() error {
		switch err := s.settle(); {
		case err != nil:
			return err
		case s.expiry() != "":
			return s.terminate(s.expiry())
		case s.record.State == protocol.StatePaused:
			return s.remindOfRetention(s.record) // which may have been made longer
		case s.record.State != protocol.StateTerminated:
			return nil
		}
		if until := s.record.EndedAt.Add(h.Policy.Retention); time.Now().Before(until) {
			return cmp.Or(s.clearMachine(), h.Records.Remind(h.ctx, s.record, until))
		}
		return s.purge()
	})
}

// purge leaves only the tombstone, which keeps the id from being used again.
func (s *Session) purge() error {
	err := s.write(func(r *record.Record) error {
		r.Purged, r.Output, r.Metadata, r.Network, r.Seen.Refusals = true, "", nil, nil, nil
		return nil
	})
	if err == nil {
		err = s.clearMachine()
	}
	if err != nil {
		return err
	}
	defer s.retire(errStale)
	s.note(caller{}, protocol.AuditEvent{Kind: protocol.AuditCleared, Detail: "its output is past its retention"})
	return s.clearFolder(outputFolder)
}
