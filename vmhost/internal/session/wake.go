//go:build linux

package session

import (
	"cmp"
	"context"
	"encoding/json"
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
	restoring := s.record.State == protocol.StateCrashed && reason == protocol.ReasonRequested
	if s.record.State != protocol.StatePaused && !restoring {
		if s.conn == nil {
			return s.unavailable()
		}
		return nil
	}
	began := time.Now()
	if err := s.claim(); err != nil {
		return err
	}
	s.change(func() { s.passing = passing{state: protocol.StateResuming, reason: reason} })
	if err := s.restore(reason, restoring); err != nil {
		s.stopMachine()
		s.release()
		s.change(func() { s.passing = passing{} })
		// A pause on another host deletes the packs that an old record names.
		return cmp.Or(s.refresh(), fmt.Errorf("wake session %s: %w", s.id, err))
	}
	return s.begin("woke", began)
}

// restore makes a frozen machine and only then writes the record, so a snapshot
// that cannot be loaded stays exactly as it was.
func (s *Session) restore(reason protocol.Reason, afterCrash bool) error {
	h := s.host
	var request protocol.CreateRequest
	first, err := s.firstRequest()
	if err = cmp.Or(err, h.Driver.Platform().Loads(s.record.Origin.Platform)); err != nil {
		return err
	}
	if err := json.Unmarshal(first, &request); err != nil {
		return err
	}
	processes, err := s.tableToResume(afterCrash)
	if err != nil {
		return err
	}
	changes, err := s.manifest(s.record.Machine)
	if err != nil {
		return err
	}
	if s.record.Seized {
		if err := sleep(h.ctx, h.Lease); err != nil {
			return err
		}
	}
	if err := s.startMachine(s.record, changes); err != nil {
		return err
	}
	generation, detail := s.record.Generation, ""
	if afterCrash {
		reason, generation, detail = protocol.ReasonRestored, generation+1, "it had never been stored, so it starts again from its template"
		if at := s.record.StoredAt; !at.IsZero() {
			detail = fmt.Sprintf("it is back at the state stored %s ago", time.Since(at).Round(time.Second))
		}
	}
	// Nobody may pair the new generation with the old processes.
	s.mu.Lock()
	old := s.table
	s.table, s.env = nil, request.Env
	if !afterCrash {
		s.table = old
	}
	s.mu.Unlock()
	err = s.write(func(r *record.Record) error {
		s.own(r, reason, detail)
		r.Generation = generation
		return nil
	})
	if err != nil {
		processes = old
	}
	s.change(func() { s.table = processes })
	return err
}
