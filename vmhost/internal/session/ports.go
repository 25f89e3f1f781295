//go:build linux

package session

import (
	"context"
	"errors"
	"net"
)

// DialPort wakes the session and connects to a port in its guest. Traffic on the
// connection keeps the session awake. It has a CloseWrite method, and ends at a pause.
func (s *Session) DialPort(ctx context.Context, port int) (net.Conn, error) {
	return nil, errors.ErrUnsupported
}
