//go:build linux

package session

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// startMachine restores a frozen machine: a clone of the base, with changes unless they are nil.
func (s *Session) startMachine(r record.Record, changes *snapshot.Manifest) error {
	h := s.host
	base, err := h.Templates.Open(h.ctx, h.Driver, s.tenant, r.Origin)
	if err != nil {
		return err
	}
	if err := h.reserve(base.Shape.MemoryMiB); err != nil {
		return err
	}
	base.CPUPercent = r.Limits.CPUPercent
	s.base, s.frozen = base, true
	if s.dir, err = os.MkdirTemp(h.Machines, "machine-"); err == nil {
		s.machine, err = base.Restore(h.ctx, s.dir, changes)
	}
	if err != nil {
		s.stopMachine()
		return fmt.Errorf("restore the machine: %w", err)
	}
	return nil
}

// begin lets the guest of a machine run, now that the record names this host.
func (s *Session) begin(what string, since time.Time) error {
	s.lease.owner.Store(true)
	s.failures, s.retryAt, s.shortLinks = 0, time.Time{}, 0
	s.mu.Lock()
	s.activity, s.pauseOwed = activity{lastUse: time.Now()}, ""
	s.mu.Unlock()
	s.repair()
	s.change(func() {
		if s.unfinished == nil {
			s.passing = passing{}
		}
	})
	if s.machine == nil {
		return s.unavailable()
	}
	s.log.Info("session "+what, "took", time.Since(since).Round(time.Millisecond))
	return nil
}

// unavailable says why the guest cannot be reached.
func (s *Session) unavailable() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gone != nil {
		return s.gone
	}
	if err := s.ended(); err != nil {
		return err
	}
	return errLapsed
}

func (s *Session) freeze() error {
	s.disconnect()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.host.ctx), s.host.HangTimeout)
	defer cancel()
	if err := s.machine.Freeze(ctx); err != nil {
		return fmt.Errorf("freeze the machine: %w", err)
	}
	s.frozen = true
	return nil
}

// stopMachine leaves nothing of the machine on this host.
func (s *Session) stopMachine() {
	if s.base == nil {
		return
	}
	s.disconnect()
	if s.machine != nil {
		if err := s.machine.Close(); err != nil {
			s.log.Error("cannot clear up after the machine", "error", err)
		}
	}
	if err := os.RemoveAll(s.dir); err != nil {
		s.log.Error("cannot remove the machine's folder", "error", err)
	}
	_ = s.host.reserve(-s.base.Shape.MemoryMiB) // giving back cannot fail
	s.base, s.machine, s.dir = nil, nil, ""
}
