//go:build linux

package session

import (
	"context"
	"fmt"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// Delete ends the session for good, and removes its memory and disk from the
// bucket. Its record stays as a tombstone, and its output can be read for the
// retention period. Deleting again finishes whatever a failure left undone.
func (s *Session) Delete(ctx context.Context) error {
	defer s.flushTrail(ctx)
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
	ended := passing{state: protocol.StateTerminated, reason: reason, ended: now}
	volumes, err := s.takeLeave()
	if err != nil {
		return fmt.Errorf("delete session %s: %w", s.id, err)
	}
	entomb := func(r *record.Record) {
		disown(r, ended)
		r.Machine, r.MachineOutput, r.EndedAt, r.Volumes = "", "", now, volumes
		r.Private, r.Secrets, r.Seen.Ports, r.Seen.Usage.StoredBytes = nil, nil, nil, 0
		r.Origin.Image, r.Origin.Base = stored.Set{}, stored.Set{} // or collection would keep them
	}
	// The reminder comes first, so no tombstone is ever without one.
	remind := func() error { return h.Records.Remind(h.ctx, s.record, now.Add(h.Policy.Retention)) }
	// What a failure leaves undone is left to the host that tidies, since nobody may ask again.
	leaveToTidy := func() error { return h.Records.Remind(h.ctx, s.record, time.Now()) }
	if s.machine == nil {
		if err = remind(); err == nil {
			err = s.write(func(r *record.Record) error {
				entomb(r)
				return nil
			})
		}
		if err == nil && s.table != nil {
			s.change(func() { s.endAll(protocol.StatusKilled) })
		}
	} else {
		s.stopMachine()
		s.change(func() {
			s.passing = ended
			s.endAll(protocol.StatusKilled)
		})
		tries := 0
		s.unfinished = func() error {
			if tries++; tries > 1 {
				if err := leaveToTidy(); err != nil {
					return err
				}
			}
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
	if err := s.clearMachine(); err != nil {
		_ = leaveToTidy() // or the end of its retention clears it
		return err
	}
	cleared := "its secrets, memory and disk are removed"
	if s.record.Shared {
		cleared = "its secrets are removed, and collection removes what no fork or snapshot uses of its memory and disk"
	}
	s.note(s.asker, protocol.AuditEvent{Kind: protocol.AuditCleared, Detail: cleared})
	return nil
}

// takeLeave hears the guest's last report, and stores the volumes that it wrote. If that fails the machine runs on.
func (s *Session) takeLeave() ([]stored.Mounted, error) {
	if s.machine == nil {
		return s.record.Volumes, nil
	}
	s.farewell(s.host.ctx, s.writesVolume())
	if !s.writesVolume() {
		return nil, nil
	}
	if err := s.freeze(); err != nil {
		s.log.Warn("cannot freeze the machine, so its volumes stay as they were last stored", "error", err)
		return s.record.Volumes, nil
	}
	volumes, _, err := s.host.Volumes.Save(s.host.ctx, s.tenant, s.record.Prefix(), s.record.Volumes, s.dir)
	if err != nil {
		s.log.Error("cannot store the session's volumes, so it stays", "error", err)
		s.backOff(30 * time.Second)
	}
	return volumes, err
}

// clearMachine removes what a tombstone no longer needs. It is safe to repeat.
func (s *Session) clearMachine() error {
	h := s.host
	if len(s.record.Volumes) > 0 {
		err := h.Volumes.Release(h.ctx, s.tenant, s.id, s.record.Volumes)
		if err == nil {
			err = s.write(func(r *record.Record) error {
				r.Volumes = nil
				return nil
			})
		}
		if err != nil {
			return err
		}
	}
	if err := h.Records.Unlist(h.ctx, s.record); err != nil {
		return err
	}
	h.uncount(s.tenant, s.record.User(), s.id)
	return s.clearFolder(machineFolder)
}

// clearFolder leaves a shared session's data to collection.
func (s *Session) clearFolder(folder string) error {
	if s.record.Shared {
		return nil
	}
	return s.host.Records.Clear(s.host.ctx, s.record.Prefix()+folder)
}
