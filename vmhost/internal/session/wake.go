//go:build linux

package session

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// recordPatience is how long a request waits for a pause that cannot write its record.
const recordPatience = 30 * time.Second

// Resume wakes a paused session, or restores a crashed one to its last stored state in a new generation.
func (s *Session) Resume(ctx context.Context) (protocol.Session, error) {
	release, err := s.holdAwake(ctx, protocol.ReasonRequested)
	if err != nil {
		return protocol.Session{}, err
	}
	release()
	return s.View(), nil
}

// hold wakes the session if need be, and keeps it from idling until release is
// called. A pause that was asked for waits only briefly for that.
func (s *Session) hold(ctx context.Context) (release func(), err error) {
	return s.holdAwake(ctx, protocol.ReasonWoken)
}

func (s *Session) holdAwake(ctx context.Context, reason protocol.Reason) (release func(), err error) {
	release = func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.holding--
		s.touch()
		stream.Nudge(s.nudge)
	}
	s.mu.Lock()
	if s.serving() {
		s.holding++
		s.mu.Unlock()
		return release, nil
	}
	s.waiting++
	if s.giveWay != nil {
		s.giveWay()
	}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.waiting--
	}()
	for timeout := time.After(recordPatience); ; {
		var progress <-chan struct{}
		// Taking the hold inside the job keeps a pause that is next in line from getting in between.
		err := s.do(ctx, func() error {
			err := s.wake(reason)
			s.mu.Lock()
			defer s.mu.Unlock()
			if err == nil {
				s.holding++
			} else if s.unfinished != nil && s.state() == protocol.StatePausing {
				progress = s.changed
			}
			return err
		})
		if progress == nil {
			return release, err
		}
		select {
		case <-progress:
		case <-timeout:
			return release, err
		case <-ctx.Done():
			return release, context.Cause(ctx)
		}
	}
}

// serving reports whether a new request may reach the guest at once.
func (s *Session) serving() bool {
	return s.reachable() && s.state() == protocol.StateRunning
}

// reachable reports whether what is queued for the guest now will be part of the next snapshot.
func (s *Session) reachable() bool { return s.conn != nil && s.lease.valid() }

func (s *Session) touch() { s.activity.lastUse, s.pauseOwed = time.Now(), "" }

func (s *Session) wake(reason protocol.Reason) error {
	if err := s.settle(); err != nil {
		return err
	}
	restoring := s.record.State == protocol.StateCrashed && (reason == protocol.ReasonRequested || s.restoresUnasked())
	if s.record.State != protocol.StatePaused && !restoring {
		if s.conn == nil {
			return s.unavailable()
		}
		return nil
	}
	return s.revive(reason)
}

// revive gives a machine to a session that is paused or has crashed.
func (s *Session) revive(reason protocol.Reason) (err error) {
	watch, end := newStopwatch(), s.asker.span("wake", s.id)
	defer func() { end(err) }()
	if err := s.claim(); err != nil {
		return err
	}
	s.change(func() { s.passing = passing{state: protocol.StateResuming, reason: reason} })
	p, err := s.restore(reason, watch)
	if err != nil {
		s.stopMachine()
		s.release()
		s.change(func() { s.passing = passing{} })
		// A pause on another host deletes the packs that an old record names.
		return cmp.Or(s.refresh(), fmt.Errorf("wake session %s: %w", s.id, err))
	}
	return s.begin("wake", p, watch)
}

// restore makes a frozen machine and only then writes the record, so a snapshot
// that cannot be loaded stays exactly as it was.
func (s *Session) restore(reason protocol.Reason, watch *stopwatch) (p private, err error) {
	h, next := s.host, s.record
	if s.vacate, err = h.occupy(next); err != nil {
		return p, err
	}
	if err := s.plan(&next, reason, watch); err != nil {
		return p, err
	}
	goesBack := next.Generation != s.record.Generation
	processes, err := s.tableToResume(next.MachineOutput, goesBack)
	if err != nil {
		return p, err
	}
	if s.record.Seized {
		if err := s.outwaitLastOwner(); err != nil {
			return p, err
		}
	}
	if err := s.startMachine(next, watch); err != nil {
		return p, err
	}
	// Nobody may pair the new generation with the old processes.
	s.mu.Lock()
	old := s.table
	if goesBack {
		s.table = nil
	}
	s.mu.Unlock()
	err = s.write(func(r *record.Record) (err error) {
		s.own(r, next.Reason, next.Detail)
		if r.Generation, r.Restores = next.Generation, next.Restores; reason == protocol.ReasonRescued {
			r.Origin, r.Machine, r.MachineOutput, r.Shared, r.StoredAt = next.Origin, "", "", true, next.StoredAt
		}
		p, err = s.privateOf(*r) // which another host may just have changed
		return err
	})
	if err != nil {
		processes = old
	}
	s.change(func() { s.table = processes })
	return p, err
}

// plan makes next the record that the session will have once it runs here.
func (s *Session) plan(next *record.Record, reason protocol.Reason, watch *stopwatch) error {
	if reason == protocol.ReasonRescued {
		s.own(next, reason, "it was booted from its disk, so its files are back and its processes are not")
		next.Generation++
		return s.rescue(next, watch)
	}
	s.own(next, reason, "")
	if s.record.State == protocol.StateCrashed {
		next.Generation, next.Reason, next.Detail = next.Generation+1, protocol.ReasonRestored, "it had never been stored, so it starts again from its template"
		if at := next.StoredAt; !at.IsZero() {
			next.Detail = fmt.Sprintf("it is back at the state stored %s ago", time.Since(at).Round(time.Second))
		}
		if reason != protocol.ReasonRequested {
			next.Restores = append(s.recentRestores(), time.Now().UTC())
			next.Detail = fmt.Sprintf("it crashed (%s) and was restored unasked; %s", s.record.Reason, next.Detail)
		}
	}
	return next.Origin.LoadsOn(s.host.Runtime.Platform())
}
