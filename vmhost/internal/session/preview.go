//go:build linux

package session

import (
	"context"

	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// FollowPreviewOrigin makes the address that the guest is told agree with the link that the caller is about to get.
// It wakes nothing.
func (s *Session) FollowPreviewOrigin(ctx context.Context) error {
	origin := cluster.PreviewOriginFrom(ctx)
	s.mu.Lock()
	known := s.record.PreviewOrigin
	s.mu.Unlock()
	if origin == "" || origin == known {
		return nil
	}
	return s.doSettled(ctx, func() error {
		if err := s.Now().Deleted(); err != nil {
			return err
		}
		err := s.change(func(r *record.Record) error {
			r.PreviewOrigin = origin
			return nil
		})
		if err == nil && s.phase == running && s.awake.agentVersion >= guest.PreviewOriginVersion {
			s.awake.tell(guest.Request{PreviewOrigin: origin.Of(s.ID)})
		}
		return err
	})
}
