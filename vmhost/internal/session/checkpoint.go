//go:build linux

package session

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// checkpointDelay is the longest that a checkpoint waits for transfers and connections, which it cuts, to end.
const checkpointDelay = time.Minute

// checkpoints is when a running machine was last stored, or started.
type checkpoints struct {
	last, retryAt time.Time
	failures      int
}

// checkpointIfDue stores a session that has done something since it was last stored, and is not about to sleep.
func (s *Session) checkpointIfDue() {
	interval, c := s.record.CheckpointInterval.Std(), &s.checkpoints
	overdue := time.Since(c.last) - interval
	if s.conn == nil || interval == 0 || s.record.Ephemeral || overdue < 0 || time.Now().Before(c.retryAt) {
		return
	}
	s.mu.Lock()
	worked := latest(s.lastUse(), s.activity.lastBusy).After(c.last) ||
		slices.ContainsFunc(s.table.running(), func(p *Process) bool { return !p.terminal || slices.Contains(s.activity.jobs, p.key) })
	streaming := s.fileRequests+s.tunnels+s.traffic().Open > 0
	s.mu.Unlock()
	if !worked || streaming && overdue < checkpointDelay {
		return
	}
	// One that gave way to input is more patient next time, or a large and busy session would never be stored.
	if err := s.checkpoint(pauseGrace<<min(c.failures, 4), nil); err != nil {
		s.log.Warn("cannot checkpoint the session; trying again later", "error", err)
		c.failures, c.retryAt = c.failures+1, time.Now().Add(min(interval, 30*time.Second))
	}
}

// checkpoint stores the machine and lets it run on, with edit applied to the record
// unless that is nil. It gives way once input has waited for patience, unless that is zero.
func (s *Session) checkpoint(patience time.Duration, edit func(*record.Record) error) error {
	began := time.Now()
	ctx, cancel := context.WithCancelCause(s.host.ctx)
	defer cancel(nil)
	if patience > 0 {
		s.change(func() { s.giveWay = sync.OnceFunc(func() { time.AfterFunc(patience, func() { cancel(errGaveWay) }) }) })
	}
	s.farewell(ctx, true)
	if err := s.freeze(); err != nil {
		s.crashWith(err)
		return s.unavailable()
	}
	stored, err := s.store(ctx)
	if s.repair(); s.machine == nil {
		return s.unavailable()
	}
	if err == nil {
		err = s.write(func(r *record.Record) error {
			if stored.apply(r, began); edit == nil {
				return nil
			}
			return edit(r)
		})
		if err != nil {
			// The write may have gone through, so neither snapshot is sure to stay, to build on or to delete.
			clear(s.manifests)
		}
	}
	if err != nil {
		return fmt.Errorf("store session %s: %w", s.id, err)
	}
	s.supersede(stored.machine, stored.output)
	s.checkpoints = checkpoints{last: began}
	telemetry.Observe("checkpoint", time.Since(began))
	s.note(s.asker, protocol.AuditEvent{Kind: protocol.AuditCheckpoint, Bytes: stored.added})
	return nil
}
