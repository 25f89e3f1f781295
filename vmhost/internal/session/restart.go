//go:build linux

package session

import (
	"context"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// Restart boots the session's newest files afresh, in a new generation. Its services start again, and its
// other processes are lost.
func (s *Session) Restart(ctx context.Context) (protocol.Session, error) {
	err := s.doSettled(ctx, func() error {
		if err := s.Now().Deleted(); err != nil {
			return err
		}
		if err := s.endIfRunning(); err != nil {
			return err
		}
		return newStart(s).wake(intent{reason: protocol.ReasonRestarted, boot: true})
	})
	return s.View(), err
}

// endIfRunning leaves the session asleep, with its newest files stored.
func (s *Session) endIfRunning() error {
	if s.phase != running {
		return nil
	}
	if err := s.endForRestart("it was asked to restart"); err != nil {
		return err
	}
	return s.Now().Ended // if its files were not stored after all
}

// rebootIfAsked carries out the guest's own command.
func (s *Session) rebootIfAsked() {
	if s.phase != running || !s.retry.due() || s.host.Draining() {
		return
	}
	s.mu.Lock()
	asked := s.awake.rebootAsked
	s.mu.Unlock()
	if !asked {
		return
	}
	if err := s.endForRestart("the guest rebooted"); err != nil && s.phase == running {
		s.log.Warn("cannot reboot the guest; trying again", "error", err)
		s.retry.failed(30 * time.Second)
	}
}

// endForRestart ends a running machine, unless its files could not be kept.
func (s *Session) endForRestart(detail string) error {
	a, h := s.awake, s.host
	if a.diskWait != nil {
		return a.diskWait
	}
	if err := h.Disk.RoomAboveHalfReserve(a.machine.Room().ToSave); err != nil {
		return err
	}
	s.move(pausing, shown{state: protocol.StatePausing, reason: protocol.ReasonRestarted})
	s.demand.awaitReleases(h.Context, holdGrace)
	a.stopUpload()
	a.lastReport(h.Context, true, holdTimeout)
	err := a.standStill(holdTimeout)
	if err == nil {
		err = a.machine.SaveMounts(h.Context) // which may show that they cannot be stored
	}
	if err == nil {
		err = a.machine.KeepFiles(h.Context)
	}
	if err != nil {
		s.move(running, shown{})
		s.repair()
		return err
	}
	a.dropPending()
	return s.stopToRestart(detail)
}

// stopToRestart leaves the session paused with newer files, which restoreIfDue or any use then boots.
func (s *Session) stopToRestart(detail string) error {
	s.log.Info("session restarting", "why", detail)
	as := shown{state: protocol.StatePausing, reason: protocol.ReasonRestarted, detail: detail}
	return s.stopWithFiles(as, protocol.StatePaused)
}
