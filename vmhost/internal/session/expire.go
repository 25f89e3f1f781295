//go:build linux

package session

import (
	"context"
	"errors"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/checkpoint"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/tenant"
)

// expiry returns why a session is to be deleted now, or nothing.
func (h *Host) expiry(r record.Record) protocol.Reason {
	retention := h.Policies.Of(r.Tenant).PausedRetention
	switch {
	case r.ID == "" || r.State == protocol.StateTerminated:
	case tenant.Deleted(h.Tenants.Known(r.Tenant)) != nil:
		return protocol.ReasonDeleted
	case !r.ExpiresAt.IsZero() && !time.Now().Before(r.ExpiresAt):
		return protocol.ReasonExpired
	case r.OnAwakeLimit == protocol.OnAwakeLimitDelete && r.PastAwakeLimit(time.Now()):
		return protocol.ReasonAwakeLimit
	case r.State == protocol.StatePaused && retention > 0 && time.Since(r.LastStoredAt()) > retention:
		return protocol.ReasonRetention
	}
	return ""
}

// remindOfRetention rounds the time up, so that a session's many pauses share few reminders.
func (h *Host) remindOfRetention(r record.Record, storedAt time.Time) error {
	retention := h.Policies.Of(r.Tenant).PausedRetention
	if retention == 0 {
		return nil
	}
	step := retention / 16
	return h.Records.Remind(h.Context, r, storedAt.Add(retention+step).Truncate(step))
}

// remindOfAwakeLimit sees that a session which is to be deleted at its limit is, even if no host runs it by then.
func (s *Session) remindOfAwakeLimit() {
	due := s.record.AwakeUntil
	deletes := s.record.OnAwakeLimit == protocol.OnAwakeLimitDelete
	if s.phase != running || !deletes || due.Equal(s.awake.remindedOf) || !s.awake.remindRetry.due() {
		return
	}
	if err := s.host.Records.Remind(s.work(), s.record, due); err != nil {
		s.log.Warn("cannot note when the session's awake limit runs out", "error", err)
		s.awake.remindRetry.failed(30 * time.Second)
		return
	}
	s.awake.remindedOf = due
}

// expireIfDue deletes a session whose time has run out, on whichever host first sees that.
func (s *Session) expireIfDue() {
	reason := s.host.expiry(s.record)
	if reason == "" || s.phase == gone || s.phase == stopped {
		return
	}
	// Ending a machine needs no bucket, unless it has a volume to store.
	needsBucket := s.phase == asleep || s.record.WritesVolume()
	if needsBucket && !s.retry.due() {
		return
	}
	if err := s.terminate(reason); err != nil && s.phase != stopped {
		s.log.Warn("cannot delete an expired session", "error", err)
		s.retry.failed(30 * time.Second)
	}
}

// Tidy does what a reminder may have been left for: the session's deletion, or the end of its retention.
func (s *Session) Tidy(ctx context.Context) error {
	h := s.host
	return s.doSettled(ctx, func() error {
		if reason := h.expiry(s.record); reason != "" {
			return s.terminate(reason)
		}
		retainUntil := s.record.EndedAt.Add(h.Policies.Host.Retention)
		switch {
		case s.record.State == protocol.StatePaused:
			return h.remindOfRetention(s.record, s.record.LastStoredAt()) // which may have been made longer
		case s.record.State != protocol.StateTerminated:
			return nil
		case time.Now().Before(retainUntil):
			clearErr := s.clearMachine()
			return errors.Join(clearErr, h.Records.Remind(h.Context, s.record, retainUntil))
		}
		return s.purge()
	})
}

// purge leaves only the tombstone, which keeps the id from being used again.
func (s *Session) purge() error {
	err := s.write(func(r *record.Record) error {
		r.Purged = true
		r.Output, r.Metadata, r.Network, r.Seen.Refusals = "", nil, nil, nil
		return nil
	})
	if err != nil {
		return err
	}
	if err := s.clearMachine(); err != nil {
		return err
	}
	defer s.retire(ErrStale)
	s.Audit.RecordOwn(protocol.AuditEvent{Kind: protocol.AuditCleared, Detail: "its output is past its retention"})
	return s.host.Records.ClearFolder(s.host.Context, s.record, checkpoint.OutputFolder)
}
