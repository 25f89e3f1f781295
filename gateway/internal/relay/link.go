package relay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// A host that answers no ping for linkTimeout is left for another.
const (
	linkPingEvery = 3 * time.Second
	linkTimeout   = 10 * time.Second
)

var (
	errLinkLost   = errors.New("the link to the host was lost")
	errSignalLost = protocol.ErrInterrupted.Errorf("the signal may or may not have arrived")
)

// link is one socket to one host.
type link struct {
	conn   *websocket.Conn
	opened time.Time
	sent   int64 // frames; guarded by the relay's lock
	// forwarded is odd while a frame is on its way to the client. A slow client
	// stops the link being read, and pongs with it.
	forwarded atomic.Int64
}

func (r *Relay) dial(ctx context.Context) (*link, *protocol.Frame, error) {
	conn, err := r.caller.Dial(ctx, r.session)
	if err != nil {
		return nil, nil, err
	}
	l := &link{conn: conn, opened: time.Now()}
	helloCtx, cancel := context.WithTimeout(ctx, linkTimeout)
	defer cancel()
	hello, _, err := l.read(helloCtx)
	if err != nil || hello.Type != protocol.FrameHello || hello.Session == nil {
		l.close()
		return nil, nil, errors.Join(protocol.ErrUnavailable.Errorf("the session's host did not answer"), err)
	}
	return l, hello, nil
}

func (l *link) close() { _ = l.conn.CloseNow() }

func (l *link) read(ctx context.Context) (*protocol.Frame, []byte, error) {
	kind, message, err := l.conn.Read(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w", errLinkLost, err)
	}
	frame, err := protocol.DecodeFrame(message, kind == websocket.MessageBinary)
	return frame, message, err
}

// write sends a frame. A host always reads, so this is quick or the link is
// dead; and what a dead link loses, the next one sends again.
func (l *link) write(frame *protocol.Frame) {
	l.sent++
	if cluster.WriteFrame(context.Background(), l.conn, frame, nil) != nil {
		l.close()
	}
}

func (l *link) keepAlive(ctx context.Context) {
	defer l.close()
	for cluster.Sleep(ctx, linkPingEvery) == nil {
		before := l.forwarded.Load()
		if before%2 == 1 {
			continue
		}
		pingCtx, cancel := context.WithTimeout(ctx, linkTimeout)
		err := l.conn.Ping(pingCtx)
		cancel()
		if err != nil && l.forwarded.Load() == before {
			return
		}
	}
}

// carry attaches every channel over the link, and forwards what comes back. It
// returns nil, and the record's revision, when the session is at rest.
func (r *Relay) carry(ctx context.Context, l *link) (revision int64, err error) {
	ctx, cancel := context.WithCancel(ctx)
	var pinging sync.WaitGroup
	pinging.Go(func() { l.keepAlive(ctx) })
	defer func() {
		cancel()
		pinging.Wait()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.link = nil
	}()

	r.mu.Lock()
	r.link = l
	r.wanted.clear()
	for _, c := range r.detached {
		for _, frame := range c.replayDetach() {
			l.write(frame)
		}
	}
	r.detached = nil
	for _, number := range slices.Sorted(maps.Keys(r.channels)) {
		for _, frame := range r.channels[number].replay() {
			l.write(frame)
		}
	}
	r.mu.Unlock()

	for {
		frame, message, err := l.read(context.Background())
		if err != nil {
			return 0, err
		}
		if frame.Type == cluster.FrameRest {
			var rest cluster.Rest
			if json.Unmarshal(message, &rest) == nil && r.rest(l, rest.Seen) {
				return rest.Revision, nil
			}
			continue
		}
		l.forwarded.Add(1)
		err = r.forward(frame, message)
		l.forwarded.Add(1)
		if err != nil {
			return 0, err
		}
	}
}

// rest gives the link up, unless the client has spoken since the host came to rest.
func (r *Relay) rest(l *link, seen int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l.sent == seen {
		r.link = nil
	}
	return r.link == nil
}

func (r *Relay) forward(frame *protocol.Frame, message []byte) error {
	if frame.Channel == 0 {
		switch {
		case frame.Type == protocol.FrameError && frame.Problem != nil:
			return frame.Problem
		case frame.Session != nil:
			r.shown = statusOf(frame.Session)
		}
		return r.send(frame, message)
	}
	r.mu.Lock()
	var out *protocol.Frame
	if c := r.channels[frame.Channel]; c != nil {
		out = c.fromHost(frame)
		if frame.Type == protocol.FrameExit || frame.Closed {
			delete(r.channels, frame.Channel)
		}
	}
	r.mu.Unlock()
	switch out {
	case nil:
		return nil
	case frame:
		return r.send(frame, message)
	}
	return r.send(out, nil)
}

// reportLostSignals answers the signals that a lost link was carrying. Sending them again could repeat them.
func (r *Relay) reportLostSignals() error {
	var lost []*protocol.Frame
	r.mu.Lock()
	for number, c := range r.channels {
		for _, name := range c.signalsSent {
			frame := r.refusal(number, errSignalLost, false)
			frame.Signal = name
			lost = append(lost, frame)
		}
		c.signalsSent = nil
	}
	r.mu.Unlock()
	for _, frame := range lost {
		if err := r.send(frame, nil); err != nil {
			return err
		}
	}
	return nil
}
