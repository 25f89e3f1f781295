package gateway

import (
	"context"
	"time"

	"github.com/coder/websocket"
	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/hosts"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/portconn"
)

// port relays one TCP connection. The handshake is answered only once the guest has taken it.
func (s *server) port(c echo.Context) error {
	r := c.Request()
	caller, identity, refusal := s.admit(c)
	// A browser can read a close code, but not the answer to a handshake.
	_, inBrowser := auth.FromRequest(r)
	if refusal != nil && !inBrowser {
		return refusal
	}
	if err := s.checkHandshake(r, protocol.PortSubprotocol); err != nil {
		return err
	}
	ctx, release, err := s.holdSocket(r.Context())
	if err != nil {
		return err
	}
	defer release()
	if refusal == nil {
		var giveBack func()
		giveBack, refusal = s.quotas.take(ctx, caller)
		defer giveBack()
	}
	var guest *portconn.Conn
	if refusal == nil {
		guest, refusal = s.dialPort(ctx, caller, c.Param("port"))
	}
	if refusal != nil && !inBrowser {
		return refusal
	}
	socket, err := websocket.Accept(c.Response(), r, &websocket.AcceptOptions{
		Subprotocols:       []string{protocol.PortSubprotocol},
		InsecureSkipVerify: true, // checkHandshake has judged the origin
	})
	switch {
	case err != nil && guest != nil: // Accept has answered
		guest.End(err)
	case err != nil:
	case refusal != nil:
		portconn.New(socket, 0).End(refusal)
	default:
		ctx, cancel := context.WithTimeoutCause(ctx, time.Until(identity.ExpiresAt), protocol.ErrTokenExpired.Errorf("the connection's token has expired"))
		defer cancel()
		why := portconn.Join(ctx, portconn.New(socket, s.Heartbeat.Std()), guest)
		s.log.Debug("port connection ended", "request", caller.RequestID, "session", caller.Session, "why", why)
	}
	return nil
}

func (s *server) dialPort(ctx context.Context, caller hosts.Caller, number string) (*portconn.Conn, error) {
	port, err := protocol.ParsePort(number)
	if err != nil {
		return nil, err
	}
	return s.hosts.DialPort(ctx, caller, port)
}

// holdSocket keeps the gateway from stopping until release, and returns a context that ends when it wants to.
func (s *server) holdSocket(parent context.Context) (ctx context.Context, release func(), err error) {
	if !s.sockets.TryRLock() {
		return nil, nil, errShuttingDown
	}
	ctx, end := context.WithCancelCause(parent)
	stop := context.AfterFunc(s.stopping, func() { end(errShuttingDown) })
	return ctx, func() {
		stop()
		end(nil)
		s.sockets.RUnlock()
	}, nil
}
