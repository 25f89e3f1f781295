//go:build linux

package session

import (
	"context"
	"net/http"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// Transport wakes the session, and returns a way for the host to make requests as its guest would, until it sleeps.
func (s *Session) Transport(ctx context.Context) (transport *http.Transport, err error) {
	err = s.demand.WithLink(ctx, func(*guest.Link) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.awake == nil {
			return guest.ErrLinkLost
		}
		transport = s.awake.egress.Transport()
		return nil
	})
	return transport, err
}
