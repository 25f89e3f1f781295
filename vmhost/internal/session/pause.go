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
	"github.com/berth-sh/berth/vmhost/internal/record"
)

const (
	// holdGrace is how long a pause that was asked for lets requests under way finish.
	holdGrace = time.Second
	// pauseGrace is how long such a pause makes new input wait before giving way
	// to it. Without that, a busy session could never be paused.
	pauseGrace = 5 * time.Second
)

var errGaveWay = protocol.ErrInterrupted.Errorf("input arrived before the pause was stored, so the session stays awake")

// Pause stores the session and ends its machine. It returns the session as it was once stored.
func (s *Session) Pause(ctx context.Context) (view protocol.Session, err error) {
	err = s.do(ctx, func() error {
		if err := s.settle(); err != nil {
			return err
		}
		err := s.Ended()
		if s.machine != nil && s.record.Ephemeral {
			err = protocol.ErrConflict.Errorf("an ephemeral session is never stored; delete it instead")
		} else if s.machine != nil {
			err = s.pause(protocol.ReasonRequested)
		} else if pausedByShutdown(s.record) {
			err = s.stayAsleep()
		}
		view = s.View()
		return err
	})
	if err == nil {
		s.flushTrail(ctx)
	}
	return view, err
}

// pauseIfDue pauses a session that is idle, is owed a pause that failed, or whose host is stopping.
func (s *Session) pauseIfDue() {
	if s.machine == nil || time.Now().Before(s.retryAt) {
		return
	}
	s.mu.Lock()
	reason := s.pauseOwed
	if s.host.draining() {
		reason = protocol.ReasonShutdown
	} else if reason == "" && s.isIdle() {
		// From here on input finds the session pausing, and calls the pause off.
		reason, s.passing = protocol.ReasonIdle, passing{state: protocol.StatePausing, reason: protocol.ReasonIdle}
	}
	s.mu.Unlock()
	if reason != "" && s.record.Ephemeral {
		_ = s.terminate(reason) // logged, and tried again
	} else if reason != "" {
		_ = s.pause(reason) // logged, and tried again
	}
}

func (s *Session) pause(reason protocol.Reason) (err error) {
	began, end := time.Now(), s.asker.span("pause", s.id)
	defer func() { end(err) }()
	ctx, cancel := context.WithCancelCause(s.host.ctx)
	defer cancel(nil)
	moving := reason == protocol.ReasonShutdown && s.atWork()
	s.change(func() {
		s.passing = passing{state: protocol.StatePausing, reason: reason}
		switch reason {
		case protocol.ReasonIdle:
			s.giveWay = func() { cancel(errGaveWay) }
		case protocol.ReasonRequested:
			s.giveWay = sync.OnceFunc(func() { time.AfterFunc(pauseGrace, func() { cancel(errGaveWay) }) })
		}
		if s.waiting > 0 && s.giveWay != nil {
			s.giveWay()
		}
	})
	s.awaitHolds()
	s.farewell(ctx, true)
	if err := s.freeze(); err != nil {
		s.crashWith(err)
		return s.unavailable()
	}
	var reminding errgroup.Group
	reminding.Go(func() error { return s.remindOfRetention(record.Record{Tenant: s.tenant, ID: s.id, StoredAt: began}) })
	stored, err := s.store(ctx)
	if err := reminding.Wait(); err != nil {
		s.log.Warn("cannot note when the paused session's retention ends", "error", err)
	}
	if err != nil {
		return s.carryOn(reason, err)
	}

	// A write of the record that seems to fail may yet go through, and let another
	// host wake the session. So from here there is no way back to this machine.
	s.stopMachine()
	s.unfinished = func() error {
		if moving {
			if err := s.host.Records.AskToMove(s.host.ctx, s.record); err != nil {
				return err
			}
		}
		err := s.write(func(r *record.Record) error {
			disown(r, passing{state: protocol.StatePaused, reason: reason})
			stored.apply(r, began)
			return nil
		})
		if err == nil {
			s.supersede(stored.machine, stored.output)
			telemetry.Observe("pause", time.Since(began))
			s.log.Info("session paused", "reason", reason, "stored_bytes", stored.added, "took", time.Since(began).Round(time.Millisecond))
		}
		return err
	}
	return s.finish()
}

func (s *Session) awaitHolds() {
	grace := time.After(holdGrace)
	for {
		s.mu.Lock()
		holding := s.holding
		s.mu.Unlock()
		if holding == 0 {
			return
		}
		select {
		case <-s.nudge:
		case <-grace:
			return
		}
	}
}

// carryOn lets the machine run again after a pause that stored nothing.
func (s *Session) carryOn(reason protocol.Reason, err error) error {
	var next passing
	if !errors.Is(err, errGaveWay) {
		s.log.Error("cannot pause the session; it stays awake, and the pause will be tried again", "error", err)
		next = passing{state: protocol.StateRunning, reason: protocol.ReasonPauseFailed, detail: protocol.AsProblem(err).Detail}
		s.backOff(30 * time.Second)
	}
	s.change(func() {
		if s.passing = next; reason == protocol.ReasonRequested && next.state != "" {
			s.pauseOwed = reason
		}
	})
	s.repair()
	if s.machine == nil {
		return s.unavailable()
	}
	return fmt.Errorf("pause session %s: %w", s.id, err)
}
