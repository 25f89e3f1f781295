//go:build linux

package session

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// crashWith ends a machine that has failed. Its last snapshot stays, and so does its output so far.
func (s *Session) crashWith(cause error) {
	crashed := passing{state: protocol.StateCrashed, reason: protocol.ReasonVMMKilled, detail: "its VMM stopped obeying, and was killed"}
	if exit, ok := errors.AsType[*runtime.Exit](errors.Join(s.machine.Err(), cause)); ok {
		crashed.reason, crashed.detail = exit.Reason, s.Mask(exit.Detail)
	} else if errors.Is(cause, guest.ErrHung) {
		crashed.reason, crashed.detail = protocol.ReasonGuestHung, cause.Error()
	}
	s.log.Warn("session crashed", "reason", crashed.reason, "error", s.Mask(fmt.Sprint(cause)))
	s.stopMachine()
	s.change(func() {
		s.passing, s.giveWay = crashed, nil
		s.endAll(protocol.StatusLost)
	})
	s.unfinished = func() error {
		return s.storeOutput(func(r *record.Record) { disown(r, crashed) })
	}
	_ = s.finish() // logged, and tried again
}

// A session that keeps crashing is restored unasked only this often.
const (
	maxRestores   = 3
	restoreWindow = 10 * time.Minute
)

func (s *Session) recentRestores() []time.Time {
	return slices.DeleteFunc(slices.Clone(s.record.Restores), func(at time.Time) bool { return time.Since(at) > restoreWindow })
}

func (s *Session) restoresUnasked() bool {
	return s.record.State == protocol.StateCrashed && s.record.OnCrash == protocol.OnCrashRestore && len(s.recentRestores()) < maxRestores
}

// restoreIfDue restores a crashed session that asked for that, on whichever host sees it and has room.
func (s *Session) restoreIfDue() {
	if s.gone != nil || s.lease != nil || s.host.draining() || !s.restoresUnasked() || time.Now().Before(s.retryAt) {
		return
	}
	if err := s.revive(protocol.ReasonWoken); err != nil {
		s.log.Warn("cannot restore the crashed session here", "error", err)
		s.backOff(30 * time.Second)
	}
}

// storeOutput stores the processes of a machine that is gone, and then the record with edit applied.
func (s *Session) storeOutput(edit func(*record.Record)) error {
	writer := s.outputWriter(s.host.ctx)
	output, err := s.saveTable(s.host.ctx, writer)
	if err != nil {
		writer.Abort()
		return err
	}
	err = s.write(func(r *record.Record) error {
		edit(r)
		r.Output = output.Ref()
		return nil
	})
	if err == nil {
		s.supersede(output)
	}
	return err
}
