package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// ErrClosed is the error of a socket after Close, and of an attachment after Detach.
var ErrClosed = errors.New("closed by this client")

// steadyAfter is how long a connection must last for the server's refusal of
// it to count as a new fault, which starts the back-off afresh.
const steadyAfter = 10 * time.Second

// Connection is the state of a socket's link to the gateway.
type Connection string

// The states of a connection. Closed is final.
const (
	Connected    Connection = "connected"
	Reconnecting Connection = "reconnecting"
	Closed       Connection = "closed"
)

// Status is what a socket knows at one moment.
type Status struct {
	Connection Connection
	// Err is why the socket is reconnecting or closed.
	Err error
	// Reconnects counts the connections made after the first.
	Reconnects int
	// Session is as the server last reported it.
	Session protocol.Session
	// ReadOnly is set for a watch token.
	ReadOnly bool
}

func connectedStatus(hello *protocol.Frame, reconnects int) Status {
	return Status{Connection: Connected, Reconnects: reconnects, Session: *hello.Session, ReadOnly: hello.ReadOnly}
}

// Socket carries the terminals and commands of one session. It reconnects for
// as long as that can help, and its attachments see each byte once. It is safe
// for concurrent use, and must be closed.
type Socket struct {
	client  *Client
	session string
	stop    context.CancelFunc
	done    chan struct{}

	// mu guards the rest, and the state of every attachment and link.
	mu            sync.Mutex
	status        Status
	statusChanged broadcast
	sendable      broadcast // there may be a frame to send
	attachments   []*Attachment
}

// broadcast wakes all who wait for some state to change. That state's lock guards it.
type broadcast struct{ next chan struct{} }

func (b *broadcast) wait() <-chan struct{} {
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

func (b *broadcast) notify() {
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}

// Connect opens a socket to a session without waking it. ctx bounds only this
// call: the socket lasts until Close, or a failure that no retry can mend.
func (c *Client) Connect(ctx context.Context, sessionID string) (*Socket, error) {
	s := &Socket{client: c, session: sessionID, done: make(chan struct{})}
	var first *link
	err := c.retry(ctx, maxAttempts, func() (err error) {
		first, err = s.dial(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	s.status = connectedStatus(first.hello, 0)
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(s.done)
		err := s.run(ctx, first)
		if ctx.Err() != nil {
			err = ErrClosed
		}
		s.finish(err)
	}()
	return s, nil
}

// Status returns the socket's status, and a channel that is closed when it
// changes. A slow caller skips to the latest status and delays nothing.
func (s *Socket) Status() (Status, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status, s.statusChanged.wait()
}

// Statuses yields the socket's status now and whenever it changes, until it is Closed or ctx ends.
func (s *Socket) Statuses(ctx context.Context) iter.Seq[Status] {
	return func(yield func(Status) bool) {
		for {
			status, changed := s.Status()
			if !yield(status) || status.Connection == Closed {
				return
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
	}
}

// ResumeAfterShutdowns resumes the session whenever a host that stops has paused it, until ctx ends or
// trying again cannot help. A pause that someone asked for stands.
func (s *Socket) ResumeAfterShutdowns(ctx context.Context) error {
	const retryEvery = 2 * time.Second
	for {
		status, changed := s.Status()
		paused := status.Session.State == protocol.StatePaused && status.Session.Reason == protocol.ReasonShutdown
		var again <-chan time.Time
		if paused && status.Connection == Connected {
			_, err := s.client.ResumeSession(ctx, s.session)
			if p, refused := errors.AsType[*protocol.Problem](err); refused && !p.CloseCode().Retry() {
				return fmt.Errorf("resume session %s, whose host stopped: %w", s.session, err)
			}
			if err != nil {
				again = time.After(retryEvery)
			}
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
			return nil
		}
	}
}

// Close ends the socket and its attachments; their processes live on. Input
// that the server has not acknowledged may be dropped.
func (s *Socket) Close() error {
	s.stop()
	<-s.done
	return nil
}

// run serves one link after another, and returns why there can be no more.
func (s *Socket) run(ctx context.Context, l *link) error {
	failures := 0
	for {
		began := time.Now()
		err := l.run(ctx)
		if _, refused := errors.AsType[*protocol.Problem](err); !refused || time.Since(began) > steadyAfter {
			failures = 0
		}
		if ctx.Err() != nil || !s.client.dropRefusedToken(err) && !transient(err) {
			return err
		}
		for {
			s.disconnected(err)
			if err := sleep(ctx, s.client.backoff.delay(failures, err)); err != nil {
				return err
			}
			failures++
			err = s.client.retry(ctx, 1, func() (err error) {
				l, err = s.dial(ctx)
				return err
			})
			if err == nil {
				break
			}
			if !transient(err) {
				return err
			}
		}
		s.reconnected(l.hello)
	}
}

func (s *Socket) disconnected(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status.Connection, s.status.Err = Reconnecting, cause
	s.statusChanged.notify()
	for _, a := range s.attachments {
		a.disconnected()
	}
}

func (s *Socket) reconnected(hello *protocol.Frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status = connectedStatus(hello, s.status.Reconnects+1)
	s.statusChanged.notify()
}

func (s *Socket) finish(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status.Connection, s.status.Err = Closed, cause
	s.statusChanged.notify()
	for _, a := range slices.Clone(s.attachments) {
		a.end(cause)
	}
}
