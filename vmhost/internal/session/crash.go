//go:build linux

package session

import (
	"errors"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// A session that keeps crashing is restored unasked only this often.
const (
	maxRestores   = 3
	restoreWindow = 10 * time.Minute
)

// crash ends a machine that has failed. Its last snapshot stays, and so does its output so far.
func (s *Session) crash(cause error) {
	reason, detail := protocol.ReasonVMMKilled, "its VMM stopped obeying, and was killed"
	if exit, ok := errors.AsType[*runtime.Exit](errors.Join(s.awake.machine.Err(), cause)); ok {
		reason, detail = exit.Reason, s.Audit.Mask(exit.Detail)
	} else if errors.Is(cause, guest.ErrHung) {
		reason, detail = protocol.ReasonGuestHung, cause.Error()
	}
	s.log.Warn("session crashed", "reason", reason, "error", s.Audit.Mask(cause.Error()))
	// A failure is logged, and tried again.
	_ = s.stop(shown{state: protocol.StateCrashed, reason: reason, detail: detail}, func() error {
		return s.commitOutput(func(r *record.Record) { r.Disown(protocol.StateCrashed, reason, detail) })
	})
}

// commitOutput stores the processes of a machine that is gone, and then the record with edit applied.
func (s *Session) commitOutput(edit func(*record.Record)) error {
	output, err := s.checkpoints.SaveOutput(s.host.Context, s.record, s.Processes.Save)
	if err != nil {
		return err
	}
	err = s.write(func(r *record.Record) error {
		edit(r)
		r.Output = output.Ref()
		return nil
	})
	if err == nil {
		s.checkpoints.Supersede(s.host.Context, s.record, output)
	}
	return err
}

// restoreIfDue restores a crashed session that asked for that, on whichever host sees it and has room.
func (s *Session) restoreIfDue() {
	if s.phase != asleep || s.host.Draining() || !restoresUnasked(s.record) || !s.retry.due() {
		return
	}
	if err := newStart(s).wake(protocol.ReasonWoken); err != nil {
		s.log.Warn("cannot restore the crashed session here", "error", err)
		s.retry.failed(30 * time.Second)
	}
}

func restoresUnasked(r record.Record) bool {
	return r.AwaitsRestore() && len(recentRestores(r)) < maxRestores
}

func recentRestores(r record.Record) []time.Time {
	old := func(at time.Time) bool { return time.Since(at) > restoreWindow }
	return slices.DeleteFunc(slices.Clone(r.Restores), old)
}
