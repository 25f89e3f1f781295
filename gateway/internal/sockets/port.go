package sockets

import (
	"context"
	"errors"

	"github.com/coder/websocket"
	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/portconn"
)

// servePort relays one TCP connection. The handshake is answered only once the guest has taken it.
func (s *server) servePort(c echo.Context) error {
	k, err := s.admit(c.Request().Context(), c, protocol.PortSubprotocol)
	if err != nil {
		return err
	}
	defer k.release()
	guest, err := k.dialPort(c.Param("port"))
	if err != nil {
		k.hold.End(err)
	}
	err = k.accept(c, c.Response(), websocket.AcceptOptions{Subprotocols: []string{protocol.PortSubprotocol}})
	switch {
	case k.conn != nil && guest != nil:
		why := portconn.Join(k.hold, portconn.New(k.conn, s.heartbeat), guest)
		s.Backend.Log.Debug("port connection ended", "request", k.requestID, "session", k.session, "why", why)
	case k.conn != nil:
		portconn.New(k.conn, 0).End(context.Cause(k.hold))
	case guest != nil:
		guest.End(errors.New("the client's handshake failed"))
	}
	return err
}

func (k *socket) dialPort(number string) (*portconn.Conn, error) {
	if k.hold.Err() != nil {
		return nil, context.Cause(k.hold)
	}
	port, err := protocol.ParsePort(number)
	if err != nil {
		return nil, err
	}
	return k.caller.DialPort(k.hold, k.session, port)
}
