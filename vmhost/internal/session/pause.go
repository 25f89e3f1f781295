//go:build linux

package session

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
	"github.com/berth-sh/berth/vmhost/internal/checkpoint"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

const (
	// pauseGrace is how long a pause that was asked for makes new input wait before giving way
	// to it. Without that, a busy session could never be paused.
	pauseGrace = 5 * time.Second
	// never is a grace that does not end.
	never time.Duration = -1
)

// graces says how long input waits for each kind of pause before it calls the pause off.
var graces = map[protocol.Reason]time.Duration{
	protocol.ReasonIdle:      0,
	protocol.ReasonRequested: pauseGrace,
	protocol.ReasonShutdown:  never,
}

var errInterrupted = protocol.ErrInterrupted.Errorf(
	"input arrived before the pause was stored, so the session stays awake")

// Pause stores the session and ends its machine. It returns the session as it was once stored.
func (s *Session) Pause(ctx context.Context) (view protocol.Session, err error) {
	err = s.doSettled(ctx, func() error {
		defer func() { view = s.View() }()
		switch {
		case s.phase == running && s.record.Ephemeral:
			return protocol.ErrConflict.Errorf("an ephemeral session is never stored; delete it instead")
		case s.phase == running:
			return s.pause(protocol.ReasonRequested)
		case s.record.PausedByShutdown():
			return s.write(func(r *record.Record) error {
				r.Reason = protocol.ReasonRequested // so that no other host wakes it
				return nil
			})
		}
		return s.Now().Ended
	})
	if err == nil {
		s.host.flushAudit(ctx, s)
	}
	return view, err
}

// pauseIfDue pauses a session that is idle, is owed a pause that failed, or whose host is stopping.
func (s *Session) pauseIfDue() {
	if s.phase != running || !s.retry.due() {
		return
	}
	var reason protocol.Reason
	s.mu.Lock()
	switch {
	case s.host.Draining():
		reason = protocol.ReasonShutdown
	case s.awake.pauseOwed:
		reason = protocol.ReasonRequested
	case s.awake.conn != nil && s.awake.idleRule().idle():
		reason = protocol.ReasonIdle
		// From here on input finds the session pausing, and calls the pause off.
		s.enter(pausing, shown{state: protocol.StatePausing, reason: reason})
	}
	s.mu.Unlock()
	switch {
	case reason == "":
	case s.record.Ephemeral:
		_ = s.terminate(reason) // logged, and tried again
	default:
		_ = s.pause(reason) // logged, and tried again
	}
}

func (s *Session) pause(reason protocol.Reason) (err error) {
	h := s.host
	began := time.Now()
	endSpan := s.Audit.Span(s.caller, "pause")
	defer func() { endSpan(err) }()
	as := shown{state: protocol.StatePausing, reason: reason}
	var moving bool
	s.mu.Change(func() {
		moving = reason == protocol.ReasonShutdown && !s.awake.pauseOwed && s.awake.idleRule().atWork(began)
		s.enter(pausing, as)
	})

	var reminding errgroup.Group
	last := s.record
	reminding.Go(func() error { return h.remindOfRetention(last, began) })
	saved, err := s.save(graces[reason])
	if err := reminding.Wait(); err != nil {
		s.log.Warn("cannot note when the paused session's retention ends", "error", err)
	}
	if s.phase != pausing {
		return err
	}
	if err != nil {
		return s.carryOn(reason, err)
	}

	return s.stop(as, func() error {
		if moving {
			if err := h.Records.AskToMove(h.Context, s.record); err != nil {
				return err
			}
		}
		err := s.commit(saved, began, func(r *record.Record) { r.Disown(protocol.StatePaused, reason, "") })
		if err != nil {
			return err
		}
		telemetry.Observe("pause", time.Since(began))
		took := time.Since(began).Round(time.Millisecond)
		s.log.Info("session paused", "reason", reason, "stored_bytes", saved.Added, "took", took)
		return nil
	})
}

// carryOn lets the machine run again after a pause that stored nothing.
func (s *Session) carryOn(reason protocol.Reason, err error) error {
	var as shown
	failed := !errors.Is(err, errInterrupted)
	if failed {
		s.log.Error("cannot pause the session; it stays awake, and the pause will be tried again", "error", err)
		detail := protocol.AsProblem(err).Detail
		as = shown{state: protocol.StateRunning, reason: protocol.ReasonPauseFailed, detail: detail}
		s.retry.failed(30 * time.Second)
	}
	s.mu.Change(func() {
		s.enter(running, as)
		if failed && reason == protocol.ReasonRequested {
			s.awake.pauseOwed = true
		}
	})
	s.repair()
	if s.phase != running {
		return s.unavailable()
	}
	return fmt.Errorf("pause session %s: %w", s.ID, err)
}

// checkpointIfDue stores a session that has done something since it was last stored, and is not about to sleep.
func (s *Session) checkpointIfDue() {
	if s.phase != running || s.awake.conn == nil || s.record.Ephemeral {
		return
	}
	schedule := &s.awake.schedule
	interval := s.record.CheckpointInterval.Std()
	streaming := s.Files.Busy() || s.Ports.Busy() || s.awake.egress.Traffic().Open > 0
	if !schedule.Due(time.Now(), interval, streaming) {
		return
	}
	s.mu.Lock()
	worked := s.awake.idleRule().workedSince(schedule.Last)
	s.mu.Unlock()
	if !worked {
		return
	}
	// One that gave way to input waits longer next time, or a large and busy session would never be stored.
	if err := s.checkpoint(pauseGrace<<min(schedule.Failures, 4), func(*record.Record) {}); err != nil {
		s.log.Warn("cannot checkpoint the session; trying again later", "error", err)
		schedule.Failed(time.Now(), interval)
	}
}

// checkpoint stores the machine and lets it run on, with edit applied to the record.
func (s *Session) checkpoint(grace time.Duration, edit func(*record.Record)) error {
	began := time.Now()
	s.move(checkpointing, s.shown)
	saved, err := s.save(grace)
	if s.phase != checkpointing {
		return err
	}
	s.move(running, s.shown)
	s.repair()
	if s.phase != running {
		return s.unavailable()
	}
	if err != nil {
		return fmt.Errorf("store session %s: %w", s.ID, err)
	}
	if err := s.commit(saved, began, edit); err != nil {
		s.checkpoints.Forget()
		return fmt.Errorf("store session %s: %w", s.ID, err)
	}
	s.awake.schedule = checkpoint.Schedule{Last: began}
	s.awake.unsavableAt = time.Time{}
	telemetry.Observe("checkpoint", time.Since(began))
	s.Audit.Record(s.caller, protocol.AuditEvent{Kind: protocol.AuditCheckpoint, Bytes: saved.Added})
	return nil
}

// save freezes the machine and puts it in the bucket. It gives up once
// input has waited for grace. A machine that cannot be frozen has crashed.
func (s *Session) save(grace time.Duration) (checkpoint.Saved, error) {
	ctx, cancel := context.WithCancelCause(s.host.Context)
	defer cancel(nil)
	interrupt := func() { cancel(errInterrupted) }
	switch grace {
	case never:
	case 0:
		s.demand.onWaiting(interrupt)
	default:
		s.demand.onWaiting(sync.OnceFunc(func() { time.AfterFunc(grace, interrupt) }))
	}
	defer s.demand.onWaiting(nil)

	a := s.awake
	if s.phase == pausing {
		s.demand.awaitReleases()
	}
	a.lastReport(ctx, true)
	if err := a.freeze(); err != nil {
		s.crash(err)
		return checkpoint.Saved{}, s.unavailable()
	}
	machine := checkpoint.Machine{Instance: a.machine.Instance, Dir: a.machine.Dir, Agent: a.agentVersion}
	return s.checkpoints.Save(ctx, s.record, machine, s.Processes.Save)
}

// commit writes the record that names a checkpoint, and only then lets the last one go.
func (s *Session) commit(saved checkpoint.Saved, at time.Time, edit func(*record.Record)) error {
	err := s.write(func(r *record.Record) error {
		saved.Apply(r, at)
		edit(r)
		return nil
	})
	if err == nil {
		s.checkpoints.Supersede(s.host.Context, s.record, saved.Machine, saved.Output)
	}
	return err
}

// flushAudit lets a caller who was told that a session has stopped read all that it did.
func (h *Host) flushAudit(ctx context.Context, s *Session) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_ = h.Trail.Flush(ctx, s.Tenant, s.ID) // the trail tries again
}
