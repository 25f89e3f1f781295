// Package relay lets a client's socket outlive the machine behind it.
//
// A relay is itself a resuming client of berth.v1. It knows each channel's
// offsets, credit and unacknowledged input, so it can drop its link to a host
// while the session sleeps, and attach everything again on any host, without
// its own client seeing a byte twice or not at all.
package relay

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/berth-sh/berth/gateway/internal/hosts"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

const (
	// relinkTimeout is how long a client waits for some host before its socket is closed.
	relinkTimeout = time.Minute
	// relinkDelay keeps a relay whose links fail at once from spinning.
	relinkDelay = 50 * time.Millisecond
)

// Sender delivers a frame to the client, and may block while the client is
// slow. message is the frame's encoding, or nil. It is called concurrently.
type Sender func(frame *protocol.Frame, message []byte) error

// Relay joins one client to one session.
type Relay struct {
	// Fixed once Open has returned.
	parking    *Parking
	caller     hosts.Caller
	session    string
	send       Sender
	generation int
	readOnly   bool

	wanted  trigger // the client has said something that needs a host, or the record has changed
	running sync.WaitGroup

	// Owned by run.
	first *link
	shown status

	mu          sync.Mutex
	link        *link // nil while parked or between hosts
	channels    map[uint32]*channel
	lastChannel uint32
	detached    []*channel // while there was no link; the next one says so
}

// status is as much of a session as a client is told of when it changes.
type status struct {
	state  protocol.State
	reason protocol.Reason
}

func statusOf(s *protocol.Session) status { return status{s.State, s.Reason} }

// Open links to the host of session id, and returns the hello to give the client. Start must follow.
func Open(ctx context.Context, p *Parking, c hosts.Caller, id string, send Sender) (*Relay, *protocol.Frame, error) {
	r := &Relay{parking: p, caller: c, session: id, send: send, channels: map[uint32]*channel{}}
	first, hello, err := r.dial(ctx)
	if err != nil {
		return nil, nil, err
	}
	r.first = first
	r.shown = statusOf(hello.Session)
	r.generation = hello.Session.Generation
	r.readOnly = hello.ReadOnly
	return r, hello, nil
}

// Start carries the session's frames to the client, and calls end with why it can no longer.
// While the session sleeps, that takes no goroutine. Wait must follow.
func (r *Relay) Start(ctx context.Context, end func(error)) {
	first := r.first
	r.first = nil
	r.running.Add(1)
	go r.run(ctx, first, end)
}

// Wait returns when the relay has stopped. The context of Start must have ended.
func (r *Relay) Wait() {
	r.wanted.fire()
	r.running.Wait()
}

// run goes on from a link, or from none, until the relay ends or is parked.
func (r *Relay) run(ctx context.Context, l *link, end func(error)) {
	revision, err := r.carryToRest(ctx, l)
	if err != nil {
		end(err)
		r.running.Done()
		return
	}
	leave := r.parking.park(ctx, r.session, revision, &r.wanted)
	r.wanted.await(func() {
		leave()
		r.run(ctx, nil, end)
	})
}

func (r *Relay) carryToRest(ctx context.Context, l *link) (revision int64, err error) {
	for ; ; l = nil {
		if l == nil {
			l, err = r.relink(ctx)
			if err != nil {
				return 0, err
			}
		}
		revision, err = r.carry(ctx, l)
		switch {
		case ctx.Err() != nil:
			return 0, context.Cause(ctx)
		case !errors.Is(err, errLinkLost):
			return revision, err
		}
		r.caller.Log(r.session).Debug("linking again", "error", err)
		if err := r.reportLostSignals(); err != nil {
			return 0, err
		}
		if time.Since(l.opened) < relinkDelay && cluster.Sleep(ctx, relinkDelay) != nil {
			return 0, context.Cause(ctx)
		}
	}
}

func (r *Relay) relink(ctx context.Context) (*link, error) {
	for began := time.Now(); ctx.Err() == nil; {
		l, hello, err := r.dial(ctx)
		if err == nil {
			err = r.onHello(*hello.Session)
			if err != nil {
				l.close()
			}
			return l, err
		}
		if protocol.AsProblem(err).RetryAfter == 0 || time.Since(began) > relinkTimeout {
			return nil, err
		}
		if err := cluster.Sleep(ctx, time.Second); err != nil {
			return nil, err
		}
	}
	return nil, context.Cause(ctx)
}

// onHello tells the client what became of the session while there was no link.
func (r *Relay) onHello(session protocol.Session) error {
	if session.Generation != r.generation {
		return cluster.WentBack(session)
	}
	if statusOf(&session) == r.shown {
		return nil
	}
	r.shown = statusOf(&session)
	return r.send(&protocol.Frame{Type: protocol.FrameSession, Session: &session}, nil)
}

// refusal returns the frame that tells a client of an error. On a closed channel it is the last.
func (r *Relay) refusal(channel uint32, err error, closed bool) *protocol.Frame {
	problem := protocol.AsProblem(err)
	problem.SessionID, problem.RequestID = r.session, r.caller.RequestID
	return &protocol.Frame{Type: protocol.FrameError, Channel: channel, Problem: problem, Closed: closed}
}
