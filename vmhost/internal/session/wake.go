//go:build linux

package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/process"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/secrets"
)

// Resume wakes a paused session, or restores a crashed one to its last stored state in a new generation.
func (s *Session) Resume(ctx context.Context) (protocol.Session, error) {
	if err := s.demand.hold(ctx, protocol.ReasonRequested); err != nil {
		return protocol.Session{}, err
	}
	s.demand.release()
	return s.View(), nil
}

// Rescue boots the stored files of a session that is paused or has crashed, in a new generation.
// Its memory, and so its processes, do not come back.
func (s *Session) Rescue(ctx context.Context) (protocol.Session, error) {
	err := s.doSettled(ctx, func() error {
		if err := s.Now().Deleted(); err != nil {
			return err
		}
		if s.phase == running {
			return protocol.ErrConflict.Errorf(
				"the session is running, and needs no rescue; pause it first to boot it afresh")
		}
		return newStart(s).wake(protocol.ReasonRescued)
	})
	return s.View(), err
}

// TakeOver wakes the session if it still waits for a host, as it did in that epoch.
func (s *Session) TakeOver(ctx context.Context, epoch int64) error {
	return s.do(ctx, func() error {
		if !s.record.AwaitsHost(epoch) || s.record.AwaitsRestore() && !restoresUnasked(s.record) {
			return nil
		}
		return s.wake(protocol.ReasonWoken)
	})
}

// wake returns nil once the guest can be reached.
func (s *Session) wake(reason protocol.Reason) error {
	if err := s.settle(); err != nil {
		return err
	}
	restoring := s.record.State == protocol.StateCrashed &&
		(reason == protocol.ReasonRequested || restoresUnasked(s.record))
	if s.record.State == protocol.StatePaused || restoring {
		return newStart(s).wake(reason)
	}
	if s.phase != running || s.awake.conn == nil {
		return s.unavailable()
	}
	return nil
}

// wake gives a machine to a session that is paused or has crashed.
func (st *start) wake(reason protocol.Reason) (err error) {
	s := st.s
	endSpan := s.Audit.Span(s.caller, "wake")
	defer func() { endSpan(err) }()
	if err := st.claim(shown{state: protocol.StateResuming, reason: reason}); err != nil {
		return err
	}
	set, err := st.restore(reason)
	if err == nil {
		return st.finish("wake", set)
	}
	st.undo()
	// A pause on another host deletes the packs that an old record names. Until that is
	// ruled out the session shows as resuming, so that nobody is told of a crash that is past.
	refreshErr := s.refresh()
	if errors.Is(refreshErr, cluster.ErrMoved) {
		s.retire(ErrStale)
	} else {
		s.move(asleep, shown{})
	}
	if refreshErr != nil {
		return refreshErr
	}
	return fmt.Errorf("wake session %s: %w", s.ID, err)
}

// restore makes a frozen machine and only then writes the record, so a snapshot
// that cannot be loaded stays exactly as it was.
func (st *start) restore(reason protocol.Reason) (set secrets.Set, err error) {
	s := st.s
	if err := st.occupy(s.record); err != nil {
		return set, err
	}
	next, err := st.plan(reason)
	if err != nil {
		return set, err
	}
	processes, err := st.processesOf(next)
	if err != nil {
		return set, err
	}
	if s.record.Seized {
		if err := s.lease.OutwaitLastHolder(); err != nil {
			return set, err
		}
	}
	if err := st.getMachine(next); err != nil {
		return set, err
	}

	// Nobody may pair the new generation with the old processes.
	s.mu.Lock()
	old := s.Processes.List()
	if processes != old {
		s.Processes.SetList(nil)
	}
	s.mu.Unlock()
	err = s.write(func(r *record.Record) (err error) {
		st.own(r, next.Reason, next.Detail)
		r.Generation, r.Restores = next.Generation, next.Restores
		if reason == protocol.ReasonRescued {
			r.Origin, r.StoredAt = next.Origin, next.StoredAt
			r.Machine, r.MachineOutput = "", ""
			r.Shared = true
		}
		set, err = s.secretsOf(*r) // which another host may just have changed
		return err
	})
	if err != nil {
		processes = old
	}
	s.mu.Change(func() { s.Processes.SetList(processes) })
	return set, err
}

// plan returns the record that the session will have once it runs here.
func (st *start) plan(reason protocol.Reason) (record.Record, error) {
	last, next := st.s.record, st.s.record
	switch {
	case reason == protocol.ReasonRescued:
		st.own(&next, reason, "it was booted from its disk, so its files are back and its processes are not")
		next.Generation++
		err := st.rescue(&next)
		return next, err
	case last.State == protocol.StateCrashed:
		detail := "it had never been stored, so it starts again from its template"
		if !last.StoredAt.IsZero() {
			detail = fmt.Sprintf("it is back at the state stored %s ago", time.Since(last.StoredAt).Round(time.Second))
		}
		if reason != protocol.ReasonRequested {
			next.Restores = append(recentRestores(last), time.Now().UTC())
			detail = fmt.Sprintf("it crashed (%s) and was restored unasked; %s", last.Reason, detail)
		}
		st.own(&next, protocol.ReasonRestored, detail)
		next.Generation++
	default:
		st.own(&next, reason, "")
	}
	_, err := st.s.host.Runtimes.Loading(st.s.host.Context, next.Origin)
	return next, err
}

// processesOf returns the processes that the machine of the next record has, ready for more output.
func (st *start) processesOf(next record.Record) (list *process.List, err error) {
	s := st.s
	if err := s.loadProcesses(); err != nil {
		return nil, err
	}
	list = s.Processes.List()
	if next.Generation != s.record.Generation {
		if list, err = s.readProcesses(next.MachineOutput, next.Limits); err != nil {
			return nil, err
		}
	}
	return list, s.Processes.Reopen(s.host.Context, list, next.Limits)
}
