package gateway

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/hosts"
	"github.com/berth-sh/berth/gateway/internal/relay"
	"github.com/berth-sh/berth/protocol"
)

// farewellTimeout bounds telling a client why its socket ends.
const farewellTimeout = 2 * time.Second

// peer is a client's WebSocket, of either route.
type peer struct {
	server *server
	conn   *websocket.Conn
	caller hosts.Caller
	ctx    context.Context
	end    context.CancelCauseFunc // its cause decides the close code
	expiry *time.Timer

	heard atomic.Int64 // when the client last showed life, as time since born
	deaf  atomic.Bool  // we have stopped reading, so its pongs cannot be heard
	born  time.Time
}

// dialect is what differs between the two socket routes.
type dialect interface {
	// send gives the client a frame of the session, in whatever form it takes.
	send(frame *protocol.Frame, message []byte) error
	// begin comes once the session is found, and read then takes the client's messages.
	begin(r *relay.Relay, hello *protocol.Frame) error
	read(r *relay.Relay) error
	// notify sends a frame about the socket itself, if the client takes those.
	notify(ctx context.Context, frame *protocol.Frame)
}

// finished ends a socket normally, with a reason.
type finished string

func (f finished) Error() string { return string(f) }

// upgrade serves a socket route until either side ends it.
func (s *server) upgrade(c echo.Context, subprotocol string, speak func(*peer, auth.Identity) dialect) error {
	r := c.Request()
	caller, identity, refusal := s.admit(c)
	if refusal == nil {
		var release func()
		release, refusal = s.quotas.take(r.Context(), caller)
		defer release()
	}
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
	defer s.sockets.RUnlock()

	p := &peer{server: s, caller: caller, born: time.Now()}
	var err error
	p.conn, err = websocket.Accept(c.Response(), r, &websocket.AcceptOptions{
		Subprotocols:       []string{subprotocol},
		InsecureSkipVerify: true, // checkHandshake has judged the origin
		OnPongReceived:     func(context.Context, []byte) { p.hear() },
	})
	if err != nil {
		return nil // Accept has answered
	}
	p.conn.SetReadLimit(protocol.MaxClientFrame)
	p.ctx, p.end = context.WithCancelCause(context.Background())
	defer context.AfterFunc(s.stopping, func() { p.end(errShuttingDown) })()
	if refusal != nil {
		p.end(refusal)
	}
	p.expiry = time.AfterFunc(time.Until(identity.ExpiresAt), func() {
		p.end(protocol.ErrTokenExpired.Errorf("the socket's token has expired; connect again with a new one"))
	})
	defer p.expiry.Stop()
	p.serve(speak(p, identity))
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

func (p *peer) serve(d dialect) {
	s := p.server
	log := s.log.With("request", p.caller.RequestID, "tenant", p.caller.Principal.Tenant, "session", p.caller.Session)
	var workers sync.WaitGroup
	defer workers.Wait()
	if p.ctx.Err() == nil {
		r, hello, err := relay.Open(p.ctx, s.hosts, s.parking, p.caller, d.send, log)
		if err != nil {
			p.end(err)
		} else {
			if err := d.begin(r, hello); err != nil {
				p.end(err)
			}
			p.hear()
			workers.Go(func() { p.end(r.Run(p.ctx)) })
			workers.Go(func() { p.end(d.read(r)) })
			workers.Go(func() { p.beat(d) })
			p.watch()
		}
	}
	why := context.Cause(p.ctx)
	log.Debug("socket ended", "why", why)
	p.close(d, why)
}

func (p *peer) hear() { p.heard.Store(int64(time.Since(p.born))) }

// beat keeps proxies from cutting a silent socket, and shows a browser, which cannot see pings, that it is alive.
func (p *peer) beat(d dialect) {
	interval := p.server.Heartbeat.Std()
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-p.ctx.Done():
			return
		case <-ticker.C:
		}
		d.notify(context.Background(), &protocol.Frame{Type: protocol.FrameHeartbeat})
		// Ending a context in mid-write would drop the socket with no close code.
		ctx, cancel := context.WithTimeout(context.Background(), 3*interval)
		err := p.conn.Ping(ctx)
		cancel()
		// watch judges a late pong. A ping that cannot be sent is the only sign of a client that left unheard.
		if p.deaf.Load() && err != nil && !errors.Is(err, context.DeadlineExceeded) {
			p.end(err)
		}
	}
}

// watch returns when the socket is to end, and ends it if the client has gone silent.
func (p *peer) watch() {
	limit := 3 * p.server.Heartbeat.Std()
	for {
		if p.deaf.Load() {
			p.hear()
		}
		silence := time.Since(p.born) - time.Duration(p.heard.Load())
		if silence >= limit {
			p.end(protocol.ErrHeartbeatTimeout.Errorf("no answer to pings for %s", limit))
		}
		select {
		case <-p.ctx.Done():
			return
		case <-time.After(limit - silence):
		}
	}
}

func (p *peer) close(d dialect, why error) {
	defer func() { _ = p.conn.CloseNow() }()
	if reason, ok := errors.AsType[finished](why); ok {
		_ = p.conn.Close(websocket.StatusNormalClosure, string(reason))
	} else if _, ok := errors.AsType[*protocol.Problem](why); ok {
		ctx, cancel := context.WithTimeout(context.Background(), farewellTimeout)
		defer cancel()
		frame := relay.Refusal(p.caller, 0, why, false)
		d.notify(ctx, frame)
		_ = p.conn.Close(websocket.StatusCode(frame.Problem.CloseCode()), string(frame.Problem.Code))
	}
	// Anything else is the connection itself failing, or the client closing it.
}
