package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
)

const (
	dialTimeout      = 30 * time.Second // until hello
	closeTimeout     = time.Second
	defaultHeartbeat = 20 * time.Second
)

// link is one WebSocket connection in the life of a socket.
type link struct {
	socket *Socket
	conn   *websocket.Conn
	hello  *protocol.Frame

	problem *protocol.Problem // the last one about the socket; owned by the reader

	// Guarded by socket.mu.
	channels    map[uint32]*Attachment
	lastChannel uint32
	expiresAt   time.Time
	offered     string // a token that the server has yet to accept
	offerDue    bool
}

// dial returns a link on which the server has said hello.
func (s *Socket) dial(ctx context.Context) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := s.client.dial(ctx, newRequest(protocol.OpOpenSocket, s.session), protocol.Subprotocol)
	if err != nil {
		return nil, err
	}
	conn.SetReadLimit(protocol.MaxServerFrame)
	l := &link{socket: s, conn: conn, channels: map[uint32]*Attachment{}}
	for {
		f, err := l.read(ctx, func(int) {})
		if err != nil {
			_ = conn.CloseNow()
			return nil, err
		}
		if f.Type == protocol.FrameHello && f.Session != nil {
			l.hello = f
			l.expiresAt = f.ExpiresAt
			return l, nil
		}
	}
}

// run returns why the link ended. When closing ends, it sends a close frame first.
func (l *link) run(closing context.Context) error {
	ctx, cut := context.WithCancelCause(context.WithoutCancel(closing))
	var wg sync.WaitGroup
	wg.Go(func() { l.sendFrames(ctx, closing.Done()) })
	if l.socket.client.source != nil && !l.expiresAt.IsZero() {
		wg.Go(func() { l.renewTokens(ctx) })
	}
	wg.Go(func() {
		select {
		case <-closing.Done():
			_ = sleep(ctx, closeTimeout)
			cut(ErrClosed)
		case <-ctx.Done():
		}
	})

	maxSilence := cmp.Or(l.hello.Heartbeat.Std(), defaultHeartbeat) * 5 / 2
	watchdog := time.AfterFunc(maxSilence, func() {
		cut(protocol.ErrHeartbeatTimeout.Errorf("the gateway has been silent for %s", maxSilence))
	})
	cut(l.receiveFrames(ctx, func(int) { watchdog.Reset(maxSilence) }))
	watchdog.Stop()
	_ = l.conn.CloseNow()
	wg.Wait()
	return context.Cause(ctx)
}

// read returns the next frame. It calls onRead for each piece that arrives, so
// that a large frame on a slow network is not taken for silence.
func (l *link) read(ctx context.Context, onRead func(int)) (*protocol.Frame, error) {
	kind, r, err := l.conn.Reader(ctx)
	if err != nil {
		return nil, l.explain(err)
	}
	message, err := io.ReadAll(observedReader{io.NopCloser(r), onRead})
	if err != nil {
		return nil, l.explain(err)
	}
	f, err := protocol.DecodeFrame(message, kind == websocket.MessageBinary)
	if err == nil && f.Type == protocol.FrameError && f.Channel == 0 {
		l.problem = f.Problem
	}
	return f, err
}

// explain turns a failed read into an error that [transient] judges as the
// table of close codes does.
func (l *link) explain(err error) error {
	if errors.Is(err, websocket.ErrMessageTooBig) {
		return protocol.ErrTooLarge.Errorf("the gateway sent a frame over %d bytes", protocol.MaxServerFrame)
	}
	closed, ok := errors.AsType[websocket.CloseError](err)
	if !ok {
		return fmt.Errorf("connection lost: %w", err)
	}
	code := protocol.CloseCode(closed.Code)
	if l.problem != nil && l.problem.CloseCode() == code {
		return l.problem
	}
	p := protocol.Code(closed.Reason).Errorf("the gateway closed the socket")
	if closed.Reason != "" && p.CloseCode() == code {
		return p
	}
	err = fmt.Errorf("the socket was closed: %w", closed)
	if !code.Retry() {
		return finalError{err}
	}
	return err
}

// renewTokens offers a new token whenever half of the current one's remaining
// life has passed, so a failed renewal is tried again. If it comes too late,
// the socket closes and reconnects with a new token.
func (l *link) renewTokens(ctx context.Context) {
	const shortestWait = 100 * time.Millisecond
	const waitWhenOverdue = 30 * time.Second
	s := l.socket
	for {
		s.mu.Lock()
		expiresAt := l.expiresAt
		s.mu.Unlock()
		wait := max(time.Until(expiresAt)/2, shortestWait)
		if time.Now().After(expiresAt) {
			wait = waitWhenOverdue // this clock is ahead of the gateway's
		}
		if sleep(ctx, wait) != nil {
			return
		}
		s.mu.Lock()
		renewed := !l.expiresAt.Equal(expiresAt)
		s.mu.Unlock()
		if renewed {
			continue
		}
		if token, err := s.client.newToken(ctx); err == nil {
			s.mu.Lock()
			l.offered = token
			l.offerDue = true
			s.sendable.notify()
			s.mu.Unlock()
		}
	}
}
