package gateway

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/coder/websocket"
	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/protocol"
)

// upgrade answers the request of a socket route. The socket outlives that, until either side ends it.
func (s *server) upgrade(c echo.Context, subprotocol string, speak func(*peer, auth.Identity) dialect) error {
	caller, identity, refusal := s.admit(c)
	release := func() {}
	if refusal == nil {
		release, refusal = s.quotas.take(c.Request().Context(), caller)
	}
	p := &peer{server: s, caller: caller}
	if err := p.accept(c, subprotocol, refusal); p.conn == nil {
		release()
		return err
	}
	p.ctx, p.end = context.WithCancelCause(context.Background())
	if refusal != nil {
		p.end(refusal)
	}
	p.expiry = time.AfterFunc(time.Until(identity.ExpiresAt), func() {
		p.end(protocol.ErrTokenExpired.Errorf("the socket's token has expired; connect again with a new one"))
	})
	ignoreStop := context.AfterFunc(s.stopping, func() { p.end(errShuttingDown) })
	uncount := exchangeOf(c).KeepSocket()
	p.serve(speak(p, identity), func() {
		p.expiry.Stop()
		ignoreStop()
		release()
		uncount()
		s.sockets.RUnlock()
	})
	return nil
}

// accept makes the handshake. If that gives the peer a connection, the server's sockets are read-locked.
func (p *peer) accept(c echo.Context, subprotocol string, refusal error) (err error) {
	s, r := p.server, c.Request()
	// A browser can read a close code, but not the answer to a handshake.
	if _, inBrowser := auth.FromRequest(r); refusal != nil && !inBrowser {
		return refusal
	}
	if err := s.checkHandshake(r, subprotocol); err != nil {
		return err
	}
	if !s.sockets.TryRLock() {
		return errShuttingDown
	}
	p.conn, err = websocket.Accept(wiring{c.Response(), p.hear}, r, &websocket.AcceptOptions{
		Subprotocols:       []string{subprotocol},
		InsecureSkipVerify: true, // checkHandshake has judged the origin
		OnPongReceived:     func(context.Context, []byte) { p.hear() },
	})
	if err != nil {
		s.sockets.RUnlock()
		return nil // Accept has answered
	}
	p.conn.SetReadLimit(protocol.MaxClientFrame)
	return nil
}

func (s *server) checkHandshake(r *http.Request, subprotocol string) error {
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		return protocol.ErrInvalidRequest.Errorf("this route is a WebSocket")
	}
	if origin := r.Header.Get("Origin"); origin != "" && !s.allows(origin) {
		if u, err := url.Parse(origin); err != nil || !strings.EqualFold(u.Host, r.Host) {
			return protocol.ErrOriginNotAllowed.Errorf("pages from %.200q may not use this gateway; add the origin to allowed_origins", origin)
		}
	}
	if subprotocol != protocol.Subprotocol {
		return nil
	}
	for offered := range strings.SplitSeq(strings.Join(r.Header.Values("Sec-WebSocket-Protocol"), ","), ",") {
		if strings.TrimSpace(offered) == subprotocol {
			return nil
		}
	}
	return protocol.ErrInvalidRequest.Errorf("this socket needs the subprotocol %s", subprotocol)
}
