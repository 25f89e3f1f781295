//go:build linux

package session

import (
	"cmp"
	"context"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// Rescue boots the stored disk of a session that is paused or has crashed, in a new generation.
// Its files come back; its memory, and so its processes, do not.
func (s *Session) Rescue(ctx context.Context) (protocol.Session, error) {
	err := s.do(ctx, func() error {
		if err := cmp.Or(s.settle(), s.deleted()); err != nil {
			return err
		}
		if s.machine != nil {
			return protocol.ErrConflict.Errorf("the session is running, and needs no rescue; pause it first to boot it afresh")
		}
		return s.revive(protocol.ReasonRescued)
	})
	return s.View(), err
}

// rescue gives the record a base of its own, booted from the disk that it names.
func (s *Session) rescue(r *record.Record, watch *stopwatch) error {
	h := s.host
	changes, err := s.manifest(r.Machine)
	if err != nil {
		return err
	}
	origin, err := h.Templates.Rescue(h.ctx, h.Runtime, s.tenant, r.Prefix()+rescueFolder, r.Origin, changes)
	if err != nil {
		return err
	}
	r.Origin, r.Machine, r.MachineOutput, r.Output, r.StoredAt = origin, "", "", "", time.Now().UTC()
	watch.Source = "boot"
	return nil
}
