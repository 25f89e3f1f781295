// Package sockets is the front end for WebSockets: berth.v1, a terminal's bare bytes, and a TCP port.
package sockets

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/coder/websocket"
	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/portconn"
)

type server struct {
	*frontend.Router
	heartbeat time.Duration
	started   time.Time
}

// Register adds the operations that are sockets.
func Register(r *frontend.Router, heartbeat time.Duration) {
	s := &server{Router: r, heartbeat: heartbeat, started: time.Now()}
	r.HandleAll(protocol.OpOpenSocket, s.serveFrames)
	r.HandleAll(protocol.OpOpenTerminal, s.serveTerminal)
	r.HandleAll(protocol.OpOpenPort, s.servePort)
}

// socket is a client's WebSocket, of any route. The cause of its hold's end decides the close code.
type socket struct {
	hold               *backend.Hold
	caller             *backend.Caller // nil if the token was refused
	requestID, session string
	expiry             *time.Timer     // nil if the socket was refused
	conn               *websocket.Conn // set by accept
}

// admit checks a handshake, and returns a socket that must be released. A browser can read a close code but not
// the answer to a handshake, so one that is refused gets a socket too, whose hold has ended with the reason.
func (s *server) admit(parent context.Context, c echo.Context, subprotocol string) (*socket, error) {
	caller, refusal := s.Admit(c)
	if refusal != nil && !inBrowser(c) {
		return nil, refusal
	}
	hold, err := s.Backend.Hold(parent)
	if err != nil {
		return nil, err
	}
	k := &socket{hold: hold, caller: caller, requestID: frontend.RequestID(c), session: c.Param("id")}
	if refusal == nil {
		refusal = caller.CountSocket(c.Request().Context(), k.session, hold)
	}
	err = s.checkHandshake(c.Request(), subprotocol)
	if refusal != nil && !inBrowser(c) {
		err = refusal
	}
	if err != nil {
		k.release()
		return nil, err
	}
	if refusal != nil {
		hold.End(refusal)
		return k, nil
	}
	k.expiry = time.AfterFunc(time.Until(caller.Identity.ExpiresAt), func() {
		hold.End(protocol.ErrTokenExpired.Errorf("the socket's token has expired; connect again with a new one"))
	})
	return k, nil
}

// accept answers the handshake on w. Unless it sets conn, the request is over, with the error that it returns.
func (k *socket) accept(c echo.Context, w http.ResponseWriter, options websocket.AcceptOptions) error {
	if k.hold.Err() != nil && !inBrowser(c) {
		return context.Cause(k.hold)
	}
	options.InsecureSkipVerify = true                      // checkHandshake has judged the origin
	k.conn, _ = websocket.Accept(w, c.Request(), &options) // which answers its own failure
	return nil
}

func (k *socket) release() {
	if k.expiry != nil {
		k.expiry.Stop()
	}
	k.hold.Release()
}

// refusal returns the frame that tells the client of an error of the socket itself.
func (k *socket) refusal(err error) *protocol.Frame {
	problem := protocol.AsProblem(err)
	problem.SessionID, problem.RequestID = k.session, k.requestID
	return &protocol.Frame{Type: protocol.FrameError, Problem: problem}
}

func inBrowser(c echo.Context) bool {
	_, viaSubprotocol := auth.FromRequest(c.Request())
	return viaSubprotocol
}

func (s *server) checkHandshake(r *http.Request, subprotocol string) error {
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		return protocol.ErrInvalidRequest.Errorf("this route is a WebSocket")
	}
	origin := r.Header.Get("Origin")
	page, err := url.Parse(origin)
	if ownPage := err == nil && strings.EqualFold(page.Host, r.Host); !ownPage {
		if err := s.CheckOrigin(origin); err != nil {
			return err
		}
	}
	if subprotocol == protocol.Subprotocol && !slices.Contains(auth.Subprotocols(r), subprotocol) {
		return protocol.ErrInvalidRequest.Errorf("this socket needs the subprotocol %s", subprotocol)
	}
	return nil
}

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
	return k.caller.DialPort(k.hold, k.session, port, cluster.PortPlain)
}
