//go:build linux

package session

import (
	"context"
	"errors"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// tidyLease is claimed as a session's is, and elects the one host that acts on reminders.
const tidyLease = "tidy"

func (s *Session) expired() bool {
	r := s.record
	return r.State != protocol.StateTerminated && !r.ExpiresAt.IsZero() && !time.Now().Before(r.ExpiresAt)
}

// expireIfDue deletes a session whose ttl has run out, on whichever host first sees that.
func (s *Session) expireIfDue() {
	if s.gone != nil || s.unfinished != nil || !s.expired() || s.machine == nil && time.Now().Before(s.retryAt) {
		return
	}
	if err := s.terminate(protocol.ReasonExpired); err != nil && s.unfinished == nil {
		s.log.Warn("cannot delete an expired session", "error", err)
		s.backOff(time.Second, 30*time.Second)
	}
}

// Tidy deletes sleeping sessions whose ttl has run out, and the output of ended
// ones past its retention, until ctx ends. Two hosts doing so at once do no harm.
func (h *Host) Tidy(ctx context.Context) {
	for sleep(ctx, h.Lease/2) == nil {
		if holder, err := h.Directory.Claim(ctx, tidyLease, h.ID, h.Lease); err != nil || holder != h.ID {
			continue
		}
		if err := h.tidy(ctx); err != nil && ctx.Err() == nil {
			h.Log.Warn("cannot look for expired sessions", "error", err)
		}
	}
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

func (h *Host) attend(ctx context.Context, reminder record.Reminder) error {
	admin := cluster.Principal{Tenant: reminder.Tenant, Scopes: []protocol.Scope{protocol.ScopeAdmin}}
	s, err := h.Open(ctx, admin, reminder.ID, cluster.AccessOwn)
	if err != nil {
		return err
	}
	defer s.Close()
	return s.do(ctx, func() error {
		switch err := s.settle(); {
		case err != nil:
			return err
		case s.expired():
			return s.terminate(protocol.ReasonExpired)
		case s.record.State != protocol.StateTerminated:
			return nil
		}
		if until := s.record.EndedAt.Add(h.Policy.Retention); time.Now().Before(until) {
			return h.Records.Remind(h.ctx, s.record, until)
		}
		return s.purge()
	})
}

// purge leaves only the tombstone, which keeps the id from being used again.
func (s *Session) purge() error {
	err := s.write(func(r *record.Record) error {
		r.Purged, r.Output, r.Request, r.Metadata = true, "", nil, nil
		return nil
	})
	if err == nil {
		err = s.clearMachine()
	}
	if err != nil {
		return err
	}
	defer s.retire(errStale)
	return s.host.Records.Clear(s.host.ctx, s.record.Prefix()+outputFolder)
}
