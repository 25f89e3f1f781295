//go:build linux

package api

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/session"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// closeTimeout bounds the delivery of last output before a socket is closed.
const closeTimeout = 2 * time.Second

// socket is the host's end of one client's berth.v1 socket. It lasts only while
// the session is awake here or there is something to send: the gateway opens
// another, with every channel attached again, whenever it needs one.
//
// The gateway has checked each frame's shape, and keeps the client within its
// windows, and lets a read-only client do nothing but attach.
type socket struct {
	*request
	conn       *websocket.Conn
	generation int // the socket ends with it
	ctx        context.Context
	end        context.CancelCauseFunc
	workers    sync.WaitGroup
	recheck    chan struct{} // a channel may have come to rest
	writing    chan struct{} // full while a frame is being written

	mu       sync.Mutex
	channels map[uint32]*channel
	seen     int64 // frames read and acted on, or counted in busy
	busy     int   // frames that still await their answer
}

func serveSocket(r *request) error {
	if err := r.session.Attachable(r.Context()); err != nil {
		return err
	}
	conn, err := websocket.Accept(r.w, r.Request, nil)
	if err != nil {
		return nil // Accept has answered
	}
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(8 * protocol.MaxClientFrame) // the gateway's JSON may escape more than its client's did
	s := &socket{
		request: r, conn: conn, channels: map[uint32]*channel{},
		recheck: make(chan struct{}, 1), writing: make(chan struct{}, 1),
	}
	s.ctx, s.end = context.WithCancelCause(r.Context())
	// However slow the client is, no write outlasts the socket for long.
	context.AfterFunc(s.ctx, func() { time.AfterFunc(closeTimeout, func() { _ = conn.CloseNow() }) })

	r.session.Audit.Record(r.Context(), protocol.AuditEvent{Kind: protocol.AuditAttached, Detail: "socket"})
	defer r.session.Audit.Record(r.Context(), protocol.AuditEvent{Kind: protocol.AuditDetached, Detail: "socket"})
	view := r.session.View()
	s.generation = view.Generation
	readOnly := r.access == protocol.AccessWatch
	s.send(s.ctx, &protocol.Frame{Type: protocol.FrameHello, Session: &view, ReadOnly: readOnly})
	s.workers.Go(func() { s.end(s.read()) })
	err = s.supervise(view)
	s.end(err)

	if _, told := errors.AsType[*protocol.Problem](err); told {
		s.send(context.Background(), &protocol.Frame{Type: protocol.FrameError, Problem: r.explain(err), Closed: true})
	}
	_ = conn.Close(websocket.StatusGoingAway, "") // the gateway takes any ending as a cue to look again
	s.workers.Wait()
	return nil
}

// send writes a frame, and blocks while the gateway's client is slow. A frame
// whose ctx ends before its turn is dropped, so closed channels cannot pile up.
func (s *socket) send(ctx context.Context, frame *protocol.Frame) {
	select {
	case s.writing <- struct{}{}:
		defer func() { <-s.writing }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return
	}
	if err := cluster.WriteFrame(context.Background(), s.conn, frame, nil); err != nil {
		s.end(err)
	}
}

func (s *socket) read() error {
	for {
		kind, message, err := s.conn.Read(context.Background())
		if err != nil {
			return err
		}
		frame, err := protocol.DecodeFrame(message, kind == websocket.MessageBinary)
		if err != nil {
			return err
		}
		// supervise checks too, but a client that does not read can hold it up.
		if _, err := s.session.Authorize(s.principal, protocol.AccessWatch); err != nil {
			return err
		}
		s.mu.Lock()
		if frame.Type == protocol.FrameStart || frame.Type == protocol.FrameAttach {
			s.open(frame)
		} else if c := s.channels[frame.Channel]; c != nil {
			c.handle(frame)
		}
		s.seen++
		s.mu.Unlock()
		s.recheckIfAsleep()
	}
}

// recheckIfAsleep spares supervise a look for every keystroke. It looks anyway when the state changes.
func (s *socket) recheckIfAsleep() {
	if moment := s.session.Now(); moment.State != protocol.StateRunning || moment.Gone != nil {
		stream.Signal(s.recheck)
	}
}

// supervise tells the gateway of the session's state, and returns why the socket must end.
func (s *socket) supervise(told protocol.Session) error {
	var rested cluster.Rest
	var closeDue <-chan time.Time
	for {
		moment := s.session.Now()
		view := s.session.View()
		if _, err := s.session.Authorize(s.principal, protocol.AccessWatch); err != nil {
			return err
		}
		if view.State != told.State || view.Reason != told.Reason {
			told = view
			s.send(s.ctx, &protocol.Frame{Type: protocol.FrameSession, Session: &view})
		}
		seen, quiet := s.quietAt(moment.Version)
		rest := cluster.Rest{Type: cluster.FrameRest, Seen: seen, Revision: moment.Revision}
		if quiet && moment.State == protocol.StatePaused && rest != rested {
			rested = rest
			message, _ := json.Marshal(rest) // plain fields
			if err := s.conn.Write(s.ctx, websocket.MessageText, message); err != nil {
				return err
			}
		}
		ending := s.ending(moment)
		if ending != nil && quiet {
			return ending
		}
		if ending != nil && closeDue == nil {
			closeDue = time.After(closeTimeout)
		}
		select {
		case <-moment.Changed:
		case <-s.recheck:
		case <-closeDue:
			return ending
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		}
	}
}

func (s *socket) ending(now session.Moment) error {
	if now.Ended != nil {
		return now.Ended
	}
	if now.Generation != s.generation {
		return cluster.WentBack(s.session.View())
	}
	return now.Gone
}

// quietAt reports whether every frame has been answered, and every channel has
// sent all that it can of the session as of that version.
func (s *socket) quietAt(version int64) (seen int64, quiet bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.channels {
		if c.drained != (mark{version, c.grants}) {
			return s.seen, false
		}
	}
	return s.seen, s.busy == 0
}

// answered ends one unit of busy.
func (s *socket) answered() {
	s.mu.Lock()
	s.busy--
	s.mu.Unlock()
	s.recheckIfAsleep()
}
