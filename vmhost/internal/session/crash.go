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

// crash ends a machine that has failed, or has rebooted by itself. Its files and its output so far are stored,
// and its last checkpoint stays.
func (s *Session) crash(cause error) {
	reason, detail := protocol.ReasonVMMKilled, "its VMM stopped obeying, and was killed"
	if errors.Is(cause, guest.ErrHung) && s.awake.machine.Err() == nil {
		reason, detail = protocol.ReasonGuestHung, cause.Error()
	} else if exit, ok := errors.AsType[*runtime.Exit](errors.Join(s.awake.machine.Err(), cause)); ok {
		reason, detail = exit.Reason, s.Audit.Mask(exit.Detail)
	}
	if err := s.awake.keepFiles(); err != nil {
		s.log.Warn("the failed machine did not end in good order", "error", err)
	}
	// A failure to store is logged, and tried again.
	if reason == protocol.ReasonRestarted {
		_ = s.stopToRestart(detail)
		return
	}
	s.log.Warn("session crashed", "reason", reason, "error", s.Audit.Mask(cause.Error()))
	_ = s.stopWithFiles(shown{state: protocol.StateCrashed, reason: reason, detail: detail}, protocol.StateCrashed)
}

// stopWithFiles ends a machine whose files have been kept, and leaves the session in that state with those.
func (s *Session) stopWithFiles(as shown, state protocol.State) error {
	a := s.awake
	at := time.Now()
	a.end()
	var files storedFiles
	var filesStored bool
	return s.stop(as, protocol.StatusLost, func() error {
		// It is the newest checkpoint, and has the newest files of a sandbox that has died.
		if a.pending != nil {
			s.startUpload()
			if err := s.awaitUpload(func(*record.Record) {}); a.pending != nil || s.phase == gone {
				return err
			}
		}
		if !filesStored {
			var err error
			if files, err = s.storeLastFiles(); err != nil {
				return err
			}
			filesStored = true
		}
		if state == protocol.StatePaused {
			if err := s.host.remindOfRetention(s.record, at); err != nil {
				return err
			}
		}
		return s.commitOutput(func(r *record.Record) {
			files.apply(r, at)
			r.Disown(state, as.reason, as.detail)
			if a.keepFolder || files.files == "" && state == protocol.StatePaused {
				r.Disown(protocol.StateCrashed, as.reason, as.detail+"; its newest files could not all be stored")
			}
		})
	})
}

// storeLastFiles gives up on files that waiting will not make storable, and leaves their folder on the disk.
func (s *Session) storeLastFiles() (storedFiles, error) {
	folder := s.awake.folder
	files, err := s.storeFiles(s.host.Context, folder, s.record, s.record.Prefix())
	if err == nil || transient(err) {
		return files, err
	}
	s.log.Error(unstorableFiles, "folder", folder.Dir, "error", err)
	s.awake.keepFolder = true
	return files, s.host.Disk.Explain(folder.MarkUnstored())
}

// commitOutput stores the processes of a machine that is gone, and then the record with edit applied.
func (s *Session) commitOutput(edit func(*record.Record)) error {
	saved, err := s.checkpoints.SaveOutput(s.host.Context, s.record, s.Processes.Capture().Save)
	if err != nil {
		return err
	}
	return s.supersede(func(r *record.Record) {
		edit(r)
		r.Output = saved.Output.Ref()
	})
}

// restoreIfDue finishes a restart, or restores a crashed session that asked for that, on whichever host sees it
// and has room.
func (s *Session) restoreIfDue() {
	due := restoresUnasked(s.record) || s.record.AwaitsBoot()
	if s.phase != asleep || s.host.Draining() || !due || !s.retry.due() {
		return
	}
	if err := newStart(s).wake(intent{reason: protocol.ReasonWoken, unasked: true}); err != nil {
		s.log.Warn("cannot restore the session here", "error", err)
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
