//go:build linux

package session

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// A wait for a port asks the guest at once, and then ever less often.
const firstPortPoll, slowestPortPoll = 10 * time.Millisecond, 250 * time.Millisecond

// Listening returns the ports on which the guest listens or, without waking it, did when it was stored.
func (s *Session) Listening(ctx context.Context) []int {
	return append([]int{}, s.seenNow(ctx).Ports...)
}

// AwaitPort keeps the session awake until something listens on the port, and then returns all such ports.
func (s *Session) AwaitPort(ctx context.Context, port int, timeout time.Duration) ([]int, error) {
	var deadline time.Time
	for delay := firstPortPoll; ; delay = min(2*delay, slowestPortPoll) {
		ports, err := s.portsWith(ctx, port)
		if err != nil || ports != nil {
			return ports, err
		}
		if deadline.IsZero() { // the time that a wake takes does not count
			deadline = time.Now().Add(timeout)
		}
		if !time.Now().Before(deadline) {
			return nil, protocol.ErrPortClosed.Errorf("nothing listens on port %d after %s", port, timeout)
		}
		if err := cluster.Sleep(ctx, delay); err != nil {
			return nil, err
		}
	}
}

// portsWith wakes the session, and returns nil unless the port is among those that listen.
func (s *Session) portsWith(ctx context.Context, port int) (ports []int, err error) {
	err = s.demand.WithLink(ctx, func(link *guest.Link) error {
		ports = s.Listening(ctx)
		if slices.Contains(ports, port) {
			return nil
		}
		if len(ports) < guest.MaxPorts {
			return protocol.ErrPortClosed.Errorf("it is not listed")
		}
		// The list is cut short. A connection is the last resort, since some servers take only one.
		ctx, cancel := link.Within(ctx, s.host.HangTimeout, guest.ErrLinkLost)
		defer cancel()
		conn, err := link.DialPort(ctx, port)
		if err != nil {
			return err
		}
		ports = append(ports, port)
		return conn.Close()
	})
	if errors.Is(err, protocol.ErrPortClosed) || errors.Is(err, protocol.ErrInterrupted) {
		return nil, nil
	}
	return ports, err
}
