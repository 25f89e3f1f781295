package gateway

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/gateway/internal/hosts"
	"github.com/berth-sh/berth/gateway/internal/relay"
	"github.com/berth-sh/berth/protocol"
)

const (
	// farewellTimeout bounds telling a client why its socket ends.
	farewellTimeout = 2 * time.Second
	// beatSlots is at how many moments of an interval heartbeats go out. Many at once cost less than each alone.
	beatSlots = 20
)

// peer is a client's WebSocket, of either route. A gateway holds thousands whose sessions
// sleep, so one has no goroutine then but that which reads: timers and callbacks do the rest.
type peer struct {
	server *server
	conn   *websocket.Conn
	caller hosts.Caller
	ctx    context.Context
	end    context.CancelCauseFunc // its cause decides the close code
	expiry *time.Timer

	heard   atomic.Int64 // when the client last showed life, as the server's uptime
	deaf    atomic.Bool  // we have stopped reading, so its pongs cannot be heard
	reading sync.WaitGroup
	beating sync.Mutex // held while a heartbeat is under way

	mu       sync.Mutex
	pulse    *time.Timer
	nextBeat time.Duration // as the server's uptime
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
	// beat sends a ping, which also keeps proxies from cutting a silent socket.
	beat()
}

// finished ends a socket normally, with a reason.
type finished string

func (f finished) Error() string { return string(f) }

// serve returns once the socket is at work or refused. It calls done when nothing is left of it.
func (p *peer) serve(d dialect, done func()) {
	s := p.server
	var r *relay.Relay
	defer context.AfterFunc(p.ctx, func() {
		defer done()
		why := context.Cause(p.ctx)
		p.caller.Log(s.log).Debug("socket ended", "why", why)
		p.close(d, why)
		if r != nil {
			r.Wait()
			p.reading.Wait()
			p.stopBeating()
		}
	})
	if p.ctx.Err() != nil {
		return
	}
	r, hello, err := relay.Open(p.ctx, s.hosts, s.parking, p.caller, d.send, s.log)
	if err != nil {
		p.end(err)
		return
	}
	if err := d.begin(r, hello); err != nil {
		p.end(err)
	}
	p.hear()
	r.Start(p.ctx, p.end)
	p.listen(d, r)
	p.startBeating(d)
}

// errDeepStack asks for reading to go on in a new goroutine. One that has decoded JSON would keep twice the stack for good.
var errDeepStack = errors.New("the stack has grown")

func (p *peer) listen(d dialect, r *relay.Relay) {
	p.reading.Go(func() {
		if err := d.read(r); errors.Is(err, errDeepStack) {
			p.listen(d, r)
		} else {
			p.end(err)
		}
	})
}

func (p *peer) hear() { p.heard.Store(int64(time.Since(p.server.started))) }

func (p *peer) startBeating(d dialect) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Since(p.server.started)
	p.planBeat(now)
	p.pulse = time.AfterFunc(p.nextBeat-now, func() {
		if p.watch() && p.beating.TryLock() {
			defer p.beating.Unlock()
			d.beat()
		}
	})
}

func (p *peer) planBeat(now time.Duration) {
	interval := p.server.Heartbeat.Std()
	p.nextBeat = now.Truncate(interval/beatSlots) + interval
}

// stopBeating follows the socket's end.
func (p *peer) stopBeating() {
	p.beating.Lock() // for good
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pulse.Stop()
}

// watch ends the socket if the client has gone silent, sets the time of its own next call, and reports whether a heartbeat is due.
func (p *peer) watch() (due bool) {
	if p.deaf.Load() {
		p.hear()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now, limit := time.Since(p.server.started), 3*p.server.Heartbeat.Std()
	deadline := time.Duration(p.heard.Load()) + limit
	if now >= deadline {
		p.end(protocol.ErrHeartbeatTimeout.Errorf("no answer to pings for %s", limit))
	}
	if p.ctx.Err() != nil {
		return false
	}
	if due = now >= p.nextBeat; due {
		p.planBeat(now)
	}
	p.pulse.Reset(min(p.nextBeat, deadline) - now)
	return due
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
