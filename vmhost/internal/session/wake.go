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

// intent is what a wake is for.
type intent struct {
	reason protocol.Reason
	// boot leaves the session's memory behind. fromCheckpoint leaves behind files that are newer than that.
	boot, fromCheckpoint bool
	// unasked is a wake that only moves or restores the session, and so gives it no more time.
	unasked bool
}

// Resume wakes a paused session, or restores a crashed one in a new generation.
func (s *Session) Resume(ctx context.Context, request protocol.ResumeRequest) (protocol.Session, error) {
	if err := request.Validate(); err != nil {
		return protocol.Session{}, err
	}
	want := intent{reason: protocol.ReasonRequested, fromCheckpoint: request.From == protocol.FromCheckpoint}
	if err := s.demand.hold(ctx, want); err != nil {
		return protocol.Session{}, err
	}
	s.demand.release()
	return s.View(), nil
}

// Rescue is Restart for a session that is paused or has crashed, but starts no service: one may be what is wrong.
func (s *Session) Rescue(ctx context.Context) (protocol.Session, error) {
	err := s.doSettled(ctx, func() error {
		if err := s.Now().Deleted(); err != nil {
			return err
		}
		if s.phase == running {
			return protocol.ErrConflict.Errorf("the session is running, and needs no rescue; a restart boots it afresh")
		}
		return newStart(s).wake(intent{reason: protocol.ReasonRescued, boot: true})
	})
	return s.View(), err
}

// TakeOver wakes the session if it still waits for a host, as it did in that epoch.
func (s *Session) TakeOver(ctx context.Context, epoch int64) error {
	return s.do(ctx, func() error {
		if !s.record.AwaitsHost(epoch) || s.record.AwaitsRestore() && !restoresUnasked(s.record) {
			return nil
		}
		return s.wake(intent{reason: protocol.ReasonWoken, unasked: true})
	})
}

// wake returns nil once the guest can be reached.
func (s *Session) wake(want intent) error {
	if s.phase == running {
		s.awake.disk.Reprieve() // the request may be one that frees room
	}
	if err := s.settle(); err != nil {
		return err
	}
	restoring := s.record.State == protocol.StateCrashed &&
		(want.reason == protocol.ReasonRequested || restoresUnasked(s.record))
	if s.record.State == protocol.StatePaused || restoring {
		return newStart(s).wake(want)
	}
	if s.phase != running || s.awake.conn == nil || s.awake.diskWait != nil {
		return s.unavailable()
	}
	return nil
}

// wake gives a machine to a session that is paused or has crashed.
func (st *start) wake(want intent) (err error) {
	s := st.s
	endSpan := s.Audit.Span(s.caller, "wake")
	defer func() { endSpan(err) }()
	if s.awaitsLeftover() {
		return errLeftover
	}
	if err := st.claim(shown{state: protocol.StateResuming, reason: want.reason}); err != nil {
		return err
	}
	set, err := st.restore(want)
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
func (st *start) restore(want intent) (set secrets.Set, err error) {
	s := st.s
	if err := st.occupy(s.record); err != nil {
		return set, err
	}
	p, err := st.plan(want)
	if err != nil {
		return set, err
	}
	processes, err := st.processesOf(p.next)
	if err != nil {
		return set, err
	}
	if s.record.Seized {
		if err := s.lease.OutwaitLastHolder(); err != nil {
			return set, err
		}
	}
	if err := st.getMachine(p.next); err != nil {
		return set, st.explainRefusal(p, err)
	}
	if p.next.Generation != s.record.Generation && want.reason != protocol.ReasonRescued {
		st.startServices(processes, p.next)
	}
	if p.keepsLast {
		if p.next.KeptSnapshot, err = s.keepStored(); err != nil {
			return set, err
		}
	}

	// Nobody may pair the new generation with the old processes.
	s.mu.Lock()
	old := s.Processes.List()
	if processes != old {
		s.Processes.SetList(nil)
	}
	s.mu.Unlock()
	var closedPipes []string
	err = s.write(func(r *record.Record) (err error) {
		if r.Limits != p.next.Limits || r.BootsNext != s.record.BootsNext {
			return ErrStale // another host has just resized it
		}
		st.own(r, p.next.Reason, p.next.Detail)
		p.apply(r)
		if now := time.Now(); r.AwakeUntil.IsZero() || r.PastAwakeLimit(now) && !want.unasked {
			r.CountAwakeLimit(now)
		}
		closedPipes = append(closedPipes, r.ClosedPipes...)
		r.ClosedPipes = nil
		set, err = s.secretsOf(*r) // which another host may just have changed
		return err
	})
	if err != nil {
		processes = old
	}
	s.mu.Change(func() {
		if processes != old {
			old.End(protocol.StatusLost)
		}
		s.Processes.SetList(processes)
		s.Processes.ClosePipes(closedPipes)
	})
	return set, err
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
