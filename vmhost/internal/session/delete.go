//go:build linux

package session

import (
	"context"
	"fmt"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// Delete ends the session for good, and removes its memory and disk from the
// bucket. Its record stays as a tombstone, and its output can be read for the
// retention period. Deleting again finishes whatever a failure left undone.
func (s *Session) Delete(ctx context.Context) error {
	return s.do(ctx, func() error {
		if err := s.settle(); err != nil {
			return err
		}
		if s.record.State == protocol.StateTerminated {
			return s.clearMachine()
		}
		return s.terminate(protocol.ReasonDeleted)
	})
}

func (s *Session) terminate(reason protocol.Reason) (err error) {
	h, now := s.host, time.Now().UTC()
	ended := passing{state: protocol.StateTerminated, reason: reason}
	entomb := func(r *record.Record) {
		disown(r, ended)
		r.Machine, r.MachineOutput, r.EndedAt = "", "", now
	}
	// The reminder comes first, so no tombstone is ever without one.
	remind := func() error { return h.Records.Remind(h.ctx, s.record, now.Add(h.Policy.Retention)) }
	if s.machine == nil {
		if err = remind(); err == nil {
			err = s.write(func(r *record.Record) error {
				entomb(r)
				return nil
			})
		}
		if err == nil && s.table != nil {
			s.change(func() { s.table.endAll(protocol.StatusKilled) })
		}
	} else {
		s.stopMachine()
		s.change(func() {
			s.passing = ended
			s.table.endAll(protocol.StatusKilled)
		})
		s.unfinished = func() error {
			if err := remind(); err != nil {
				return err
			}
			return s.storeOutput(entomb)
		}
		err = s.finish()
	}
	if err != nil {
		return fmt.Errorf("delete session %s: %w", s.id, err)
	}
	s.log.Info("session deleted", "reason", reason)
	return s.clearMachine()
}

func (s *Session) clearMachine() error {
	h := s.host
	if err := h.Records.Unlist(h.ctx, s.record); err != nil {
		return err
	}
	return h.Records.Clear(h.ctx, s.record.Prefix()+machineFolder)
}
