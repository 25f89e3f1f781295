package sockets

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/gateway/internal/relay"
	"github.com/berth-sh/berth/protocol"
)

const (
	// closeTimeout bounds telling a client why its socket ends.
	closeTimeout = 2 * time.Second
	// beatSlots is at how many moments of an interval heartbeats go out. Many at once cost less than each alone.
	beatSlots = 20
)

// client is a socket whose frames go through a relay. A gateway holds thousands whose sessions
// sleep, so one has no goroutine then but that which reads: timers and callbacks do the rest.
type client struct {
	*socket
	server *server
	relay  *relay.Relay // nil until the session is found

	aliveAt    atomic.Int64 // when the client last showed life, as the server's uptime
	notReading atomic.Bool  // we have stopped reading, so its pongs cannot be heard
	reading    sync.WaitGroup
	beating    sync.Mutex // held while a heartbeat is under way

	mu       sync.Mutex
	timer    *time.Timer
	nextBeat time.Duration // as the server's uptime
}

// codec is what differs between the two relayed routes.
type codec interface {
	// send gives the client a frame of the session, in whatever form it takes.
	send(frame *protocol.Frame, message []byte) error
	// begin comes once the session is found, and read then takes the client's messages.
	begin(hello *protocol.Frame) error
	read() error
	// notify sends a frame about the socket itself, if the client takes those.
	notify(ctx context.Context, frame *protocol.Frame)
	// beat sends a ping, which also keeps proxies from cutting a silent socket.
	beat()
}

// finished ends a socket normally, with a reason.
type finished string

func (f finished) Error() string { return string(f) }

// upgrade answers the request of a relayed socket. The socket outlives that, until either side ends it.
func (s *server) upgrade(c echo.Context, subprotocol string, newCodec func(*client) codec) error {
	k, err := s.admit(context.Background(), c, subprotocol)
	if err != nil {
		return err
	}
	p := &client{socket: k, server: s}
	err = k.accept(c, pingHijacker{c.Response(), p.noteAlive}, websocket.AcceptOptions{
		Subprotocols: []string{subprotocol}, OnPongReceived: func(context.Context, []byte) { p.noteAlive() },
	})
	if k.conn == nil {
		k.release()
		return err
	}
	k.conn.SetReadLimit(protocol.MaxClientFrame)
	p.serve(newCodec(p), frontend.KeepSocket(c))
	return nil
}

// serve returns once the socket is at work or refused. It calls done when nothing is left of it.
func (p *client) serve(d codec, done func()) {
	defer context.AfterFunc(p.hold, func() {
		defer p.release()
		defer done()
		why := context.Cause(p.hold)
		p.server.Backend.Log.Debug("socket ended", "request", p.requestID, "session", p.session, "why", why)
		p.close(d, why)
		if p.relay != nil {
			p.relay.Wait()
			p.reading.Wait()
			p.stopBeating()
		}
	})
	if p.hold.Err() != nil {
		return
	}
	r, hello, err := p.caller.OpenRelay(p.hold, p.session, d.send)
	if err != nil {
		p.hold.End(err)
		return
	}
	p.relay = r
	if err := d.begin(hello); err != nil {
		p.hold.End(err)
	}
	p.noteAlive()
	r.Start(p.hold, p.hold.End)
	p.startReading(d)
	p.startBeating(d)
}

// errDeepStack asks for reading to go on in a new goroutine.
// One that has decoded JSON would keep twice the stack for good.
var errDeepStack = errors.New("the stack has grown")

func (p *client) startReading(d codec) {
	p.reading.Go(func() {
		if err := d.read(); errors.Is(err, errDeepStack) {
			p.startReading(d)
		} else {
			p.hold.End(err)
		}
	})
}

func (p *client) noteAlive() { p.aliveAt.Store(int64(time.Since(p.server.started))) }

func (p *client) startBeating(d codec) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Since(p.server.started)
	p.planBeat(now)
	p.timer = time.AfterFunc(p.nextBeat-now, func() {
		if p.checkAlive() && p.beating.TryLock() {
			defer p.beating.Unlock()
			d.beat()
		}
	})
}

func (p *client) planBeat(now time.Duration) {
	interval := p.server.heartbeat
	p.nextBeat = now.Truncate(interval/beatSlots) + interval
}

// stopBeating follows the socket's end.
func (p *client) stopBeating() {
	p.beating.Lock() // for good
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer.Stop()
}

// checkAlive ends the socket if the client has gone silent, sets the time of its own next call,
// and reports whether a heartbeat is due.
func (p *client) checkAlive() (due bool) {
	if p.notReading.Load() {
		p.noteAlive()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Since(p.server.started)
	limit := 3 * p.server.heartbeat
	deadline := time.Duration(p.aliveAt.Load()) + limit
	if now >= deadline {
		p.hold.End(protocol.ErrHeartbeatTimeout.Errorf("no answer to pings for %s", limit))
	}
	if p.hold.Err() != nil {
		return false
	}
	due = now >= p.nextBeat
	if due {
		p.planBeat(now)
	}
	p.timer.Reset(min(p.nextBeat, deadline) - now)
	return due
}

func (p *client) close(d codec, why error) {
	defer func() { _ = p.conn.CloseNow() }()
	if reason, ok := errors.AsType[finished](why); ok {
		_ = p.conn.Close(websocket.StatusNormalClosure, string(reason))
	} else if _, ok := errors.AsType[*protocol.Problem](why); ok {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		frame := p.refusal(why)
		d.notify(ctx, frame)
		_ = p.conn.Close(websocket.StatusCode(frame.Problem.CloseCode()), string(frame.Problem.Code))
	}
	// Anything else is the connection itself failing, or the client closing it.
}
