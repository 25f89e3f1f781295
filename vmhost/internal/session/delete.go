//go:build linux

package session

import (
	"context"
	"fmt"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// Delete ends the session for good, and removes its memory and disk from the
// bucket. Its record stays as a tombstone, and its output can still be read.
// Deleting again finishes whatever a failure left undone.
func (s *Session) Delete(ctx context.Context) error {
	return s.do(ctx, func() error {
		if err := s.settle(); err != nil {
			return err
		}
		if s.record.State != protocol.StateTerminated {
			if err := s.terminate(); err != nil {
				return err
			}
		}
		h := s.host
		if err := h.Records.Unlist(h.ctx, s.record); err != nil {
			return err
		}
		return h.Records.Clear(h.ctx, s.record.Prefix()+machineFolder)
	})
}

func (s *Session) terminate() error {
	deleted := passing{state: protocol.StateTerminated, reason: protocol.ReasonDeleted}
	entomb := func(r *record.Record) {
		disown(r, deleted)
		r.Machine, r.MachineOutput = "", ""
	}
	if s.machine == nil {
		err := s.write(func(r *record.Record) error {
			entomb(r)
			return nil
		})
		if err == nil && s.table != nil {
			s.change(func() { s.table.endAll(protocol.StatusKilled) })
		}
		return err
	}
	s.stopMachine()
	s.change(func() {
		s.passing = deleted
		s.table.endAll(protocol.StatusKilled)
	})
	s.unfinished = func() error { return s.storeOutput(entomb) }
	if err := s.finish(); err != nil {
		return fmt.Errorf("delete session %s: %w", s.id, err)
	}
	s.log.Info("session deleted")
	return nil
}
