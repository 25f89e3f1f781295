//go:build linux

package session

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
	"github.com/berth-sh/berth/vmhost/internal/checkpoint"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// pauseGrace is how long a pause that was asked for makes new input wait before giving way
// to it. Without that, a busy session could never be paused.
const pauseGrace = 5 * time.Second

var errInterrupted = protocol.ErrInterrupted.Errorf(
	"input arrived before the pause was stored, so the session stays awake")

var errTransferring = protocol.ErrInterrupted.Errorf(
	"a file transfer is still under way, so the session stays awake; pause it once that has ended")

// Pause stores the session and ends its machine. It returns the session as it was once stored.
func (s *Session) Pause(ctx context.Context) (view protocol.Session, err error) {
	err = s.doSettled(ctx, func() error {
		defer func() { view = s.View() }()
		switch {
		case s.phase == running && s.record.Ephemeral:
			return protocol.ErrConflict.Errorf("an ephemeral session is never paused; delete it instead")
		case s.phase == running:
			return s.pause(protocol.ReasonRequested)
		case s.record.PausedByShutdown():
			return s.write(func(r *record.Record) error {
				r.Disown(protocol.StatePaused, protocol.ReasonRequested, "") // so that no other host wakes it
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

// pauseIfDue pauses a session that is idle, is past its awake limit, or is owed a pause that failed.
func (s *Session) pauseIfDue() {
	if s.phase != running || !s.retry.due() || s.host.Draining() {
		return
	}
	var reason protocol.Reason
	s.mu.Lock()
	switch {
	case s.awake.pauseOwed:
		reason = protocol.ReasonRequested
	case s.awake.pending != nil && s.awake.storeFailure != nil: // its retries will show when the bucket is back
	case s.record.OnAwakeLimit != protocol.OnAwakeLimitDelete && s.record.PastAwakeLimit(time.Now()):
		reason = protocol.ReasonAwakeLimit
	case s.awake.conn != nil && !s.awake.held && s.awake.idleRule().idle():
		reason = protocol.ReasonIdle
		// From here on input finds the session pausing, and calls the pause off.
		s.enter(pausing, shown{state: protocol.StatePausing, reason: reason})
	}
	s.mu.Unlock()
	if reason != "" {
		s.sleep(reason)
	}
}

// sleep pauses the session, or deletes an ephemeral one. A failure is logged, and tried again.
func (s *Session) sleep(reason protocol.Reason) {
	if s.record.Ephemeral {
		_ = s.terminate(reason)
	} else {
		_ = s.pause(reason)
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
	saved, base, err := s.save(reason)
	if err := reminding.Wait(); err != nil {
		s.log.Warn("cannot note when the paused session's retention ends", "error", err)
	}
	if s.phase != pausing {
		return err
	}
	if err != nil {
		return s.carryOn(reason, err)
	}

	return s.stop(as, "", func() error {
		if moving {
			if err := h.Records.AskToMove(h.Context, s.record); err != nil {
				return err
			}
		}
		err := s.commit(saved, began, func(r *record.Record) {
			r.Origin.Base = base
			r.Disown(protocol.StatePaused, reason, "")
		})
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
	failed := !errors.Is(err, protocol.ErrInterrupted)
	if failed {
		err = s.host.Disk.Explain(err)
		s.log.Error("cannot pause the session; it stays awake, and the pause will be tried again", "error", err)
		detail := protocol.AsProblem(err).Detail
		as = shown{state: protocol.StateRunning, reason: protocol.ReasonPauseFailed, detail: detail}
		s.retry.failed(30 * time.Second)
	}
	s.mu.Change(func() {
		s.enter(running, as)
		s.awake.sealed = false
		s.Processes.Unseal()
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

// untilInterrupted returns a context that ends when input calls off a sleep that has that reason.
func (s *Session) untilInterrupted(reason protocol.Reason) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(s.host.Context)
	interrupt := func() { cancel(errInterrupted) }
	switch reason {
	case protocol.ReasonIdle:
		s.demand.onWaiting(interrupt)
	case protocol.ReasonRequested:
		s.demand.onWaiting(sync.OnceFunc(func() { time.AfterFunc(pauseGrace, interrupt) }))
	}
	return ctx, func() {
		s.demand.onWaiting(nil)
		cancel(nil)
	}
}

// save freezes the machine and puts it in the bucket, and returns the base that goes with it there.
// If it fails or is called off, the guest's connections go on.
func (s *Session) save(reason protocol.Reason) (saved checkpoint.Saved, base stored.Set, err error) {
	a, h := s.awake, s.host
	ctx, stop := s.untilInterrupted(reason)
	defer stop()
	if err := s.awaitTransfers(ctx, reason); err != nil {
		return saved, base, err
	}
	if err := h.Disk.RoomAtAll(a.machine.Room().ToSave); err != nil {
		return saved, base, err
	}
	a.stopUpload()
	a.lastReport(ctx, true, holdTimeout)
	if ctx.Err() != nil {
		return saved, base, context.Cause(ctx)
	}
	if err := a.standStill(holdTimeout); err != nil {
		s.crash(err)
		return saved, base, s.unavailable()
	}

	s.mu.Change(func() {
		a.sealed = true
		s.Processes.Seal()
	})
	r := s.record
	machine := checkpoint.Machine{Save: a.machine.Save, MountsDir: a.machine.Dir, Agent: a.agentVersion}
	if saved, err = s.checkpoints.Save(ctx, r, machine, s.Processes.Capture().Save); err != nil {
		return saved, base, err
	}
	base = r.Origin.Base
	if strings.Contains(string(base.Manifest), "/"+rescueFolder) {
		base, err = h.Templates.StoreAgain(ctx, s.Tenant, r.Prefix()+rescueFolder, base)
	}
	return saved, base, err
}

// awaitTransfers fails a pause rather than a transfer, unless the host is stopping, the session's time is up
// or the guest cannot run anyway.
func (s *Session) awaitTransfers(ctx context.Context, reason protocol.Reason) error {
	switch {
	case s.awake.diskWait != nil:
	case reason == protocol.ReasonShutdown, reason == protocol.ReasonAwakeLimit:
		s.demand.awaitReleases(ctx, pauseGrace)
	case !s.demand.awaitReleases(ctx, transferGrace):
		return errTransferring
	}
	return nil
}

// flushAudit lets a caller who was told that a session has stopped read all that it did.
func (h *Host) flushAudit(ctx context.Context, s *Session) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_ = h.Trail.Flush(ctx, s.Tenant, s.ID) // the trail tries again
}
