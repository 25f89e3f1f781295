//go:build linux

package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/checkpoint"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// Delete ends the session for good, and removes its memory and disk from the
// bucket. Its record stays as a tombstone, and its output can be read for the
// retention period. Deleting again finishes whatever a failure left undone.
func (s *Session) Delete(ctx context.Context) error {
	defer s.host.flushAudit(ctx, s)
	return s.do(ctx, func() error {
		s.host.Disk.MakeRoom()
		// What is left of a machine need not be stored just to be deleted, and there may be no room for it.
		if s.phase != stopped || s.record.WritesVolume() || s.shown.state == protocol.StateTerminated {
			if err := s.settle(); err != nil {
				return err
			}
		}
		if s.record.State == protocol.StateTerminated {
			return s.clearMachine()
		}
		return s.terminate(protocol.ReasonDeleted)
	})
}

func (s *Session) terminate(reason protocol.Reason) error {
	h := s.host
	h.Disk.MakeRoom()
	if err := s.writeTombstone(reason); err != nil {
		return fmt.Errorf("delete session %s: %w", s.ID, err)
	}
	s.log.Info("session deleted", "reason", reason)
	if err := s.clearMachine(); err != nil {
		// Nobody may ask again, so the host that tidies finishes it, or else the end of its retention does.
		_ = h.Records.Remind(h.Context, s.record, time.Now())
		return err
	}
	cleared := "its secrets, memory and disk are removed"
	if s.record.Shared {
		cleared = "its secrets are removed, and collection removes what no fork or snapshot uses of its memory and disk"
	}
	s.Audit.Record(s.caller, protocol.AuditEvent{Kind: protocol.AuditCleared, Detail: cleared})
	return nil
}

func (s *Session) writeTombstone(reason protocol.Reason) error {
	h := s.host
	now := time.Now().UTC()
	// The reminder comes first, so no tombstone is ever without one.
	remind := func(at time.Time) error { return h.Records.Remind(h.Context, s.record, at) }
	retainUntil := now.Add(h.Policies.Host.Retention)
	if s.awake == nil {
		if s.record.WritesVolume() && s.awaitsLeftover() {
			return errLeftover
		}
		if err := remind(retainUntil); err != nil {
			return err
		}
		err := s.write(func(r *record.Record) error {
			r.Terminate(reason, now, s.record.Volumes)
			return nil
		})
		if err == nil {
			s.mu.Change(func() { s.Processes.EndAll(protocol.StatusKilled) })
		}
		return err
	}

	volumes, err := s.awake.saveVolumes(reason)
	if err != nil {
		if !errors.Is(err, errInterrupted) {
			s.log.Error("cannot store the session's volumes, so it stays", "error", err)
			s.retry.failed(30 * time.Second)
		}
		s.move(running, shown{})
		s.repair()
		return err
	}
	switch {
	case s.record.WritesVolume():
	case h.Disk.Full(): // the tombstone may need its room
		s.awake.discard()
	default:
		s.awake.stopUpload()
		s.awake.end()
	}
	tries := 0
	as := shown{state: protocol.StateTerminated, reason: reason, ended: now}
	return s.stop(as, protocol.StatusKilled, func() error {
		tries++
		if tries > 1 { // the caller has left, so the rest is for the host that tidies
			if err := remind(time.Now()); err != nil {
				return err
			}
		}
		if err := remind(retainUntil); err != nil {
			return err
		}
		return s.commitOutput(func(r *record.Record) { r.Terminate(reason, now, volumes) })
	})
}

// unsavableGrace is how long a delete is refused for volumes that the runtime cannot save. That is time to put
// them right, and it must end: a guest can make them so on purpose.
const unsavableGrace = 10 * time.Minute

// saveVolumes hears the guest's last report, and stores the volumes that it wrote.
func (a *awake) saveVolumes(reason protocol.Reason) ([]stored.Mounted, error) {
	s, h, r := a.s, a.s.host, a.s.record
	if !r.WritesVolume() {
		a.lastReport(h.Context, false, holdTimeout)
		return nil, nil
	}
	ctx, stop := s.untilInterrupted(reason)
	defer stop()
	a.stopUpload()
	if err := a.flushVolumes(ctx); err != nil {
		return nil, err
	}
	// What a machine that has ended leaves of its volumes is stored as after any crash, and the delete is repeated.
	if err := a.standStill(holdTimeout); err != nil {
		return nil, errVolumesPending
	}
	err := a.machine.SaveMounts(ctx)
	switch {
	case a.machine.Err() != nil:
		return nil, errVolumesPending
	case a.givesUpVolumes(err):
		s.log.Warn("cannot save the machine's volumes, so they stay as they were last stored", "error", err)
		return r.Volumes, nil
	case err != nil:
		return nil, err
	}
	a.unsavableAt = time.Time{}
	saved, err := s.checkpoints.SaveVolumes(ctx, r, r.Prefix(), a.machine.Dir)
	return saved.Volumes, err
}

var errVolumesPending = protocol.ErrUnavailable.Errorf(
	"the machine ended while its volumes were being stored; try again")

// flushVolumes lets a guest that waits for room run for just that. It fails if the lack of room keeps it from flushing.
func (a *awake) flushVolumes(ctx context.Context) error {
	disk := a.s.host.Disk
	if err := disk.RoomAboveHalfReserve(0); err != nil {
		return err
	}
	if a.held && a.resumeLink() != nil {
		a.disconnect()
	}
	if a.conn == nil && a.diskWait != nil {
		_ = a.connect() // or the flush fails
	}
	if !a.lastReport(ctx, true, holdTimeout) {
		return cmp.Or(context.Cause(ctx), disk.RoomAboveHalfReserve(0))
	}
	return nil
}

// givesUpVolumes reports whether the guest has kept its volumes from being saved for all of unsavableGrace.
func (a *awake) givesUpVolumes(failure error) bool {
	if !errors.Is(failure, runtime.ErrUnstorable) {
		return false
	}
	if a.unsavableAt.IsZero() {
		a.unsavableAt = time.Now()
	}
	return time.Since(a.unsavableAt) >= unsavableGrace
}

// clearMachine removes what a tombstone no longer needs. It is safe to repeat.
func (s *Session) clearMachine() error {
	h := s.host
	if len(s.record.Volumes) > 0 {
		if err := h.Volumes.Release(h.Context, s.Tenant, s.ID, s.record.Volumes); err != nil {
			return err
		}
		err := s.write(func(r *record.Record) error {
			r.Volumes = nil
			return nil
		})
		if err != nil {
			return err
		}
	}
	if err := h.Records.Unlist(h.Context, s.record); err != nil {
		return err
	}
	h.Admission.Uncount(h.Context, s.Tenant, s.record.User(), s.ID)
	return h.Records.ClearFolder(h.Context, s.record, checkpoint.MachineFolder)
}
