package guest

import (
	"context"
	"errors"
	"net"
)

// Outside is the world beyond a guest. The text of a [*protocol.Problem] that it returns is shown to the guest's user.
type Outside interface {
	// Resolve returns nil if the guest may know the name.
	Resolve(ctx context.Context, name string) error
	// Serve carries one connection to a name or an address, and returns when it has ended. The
	// caller closes conn, which has a CloseWrite method, and resets it if there is an error.
	Serve(ctx context.Context, host string, port int, conn net.Conn) error
}

// ServeOutside answers the guest's lookups and connections until the link ends, and waits for them.
func (l *Link) ServeOutside(ctx context.Context, outside Outside) { <-l.done }

// DialPort connects to a port in the guest. The connection has a CloseWrite method, and ends with the link.
func (l *Link) DialPort(ctx context.Context, port int) (net.Conn, error) {
	return nil, errors.ErrUnsupported
}
