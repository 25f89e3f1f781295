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
	"log/slog"
	"sync"
	"time"

	"github.com/berth-sh/berth/gateway/internal/hosts"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// relinkTimeout is how long a client waits for some host before its socket is closed.
const relinkTimeout = time.Minute

// Sender delivers a frame to the client, and may block while the client is
// slow. message is the frame's encoding, or nil. It is called concurrently.
type Sender func(frame *protocol.Frame, message []byte) error

// Relay joins one client to one session.
type Relay struct {
	// Fixed once Open has returned.
	hosts      *hosts.Hosts
	parking    *Parking
	caller     hosts.Caller
	send       Sender
	log        *slog.Logger
	wanted     chan struct{} // the client has said something that needs a host
	generation int
	readOnly   bool

	// Owned by Run.
	first *link
	shown protocol.Session

	mu          sync.Mutex
	link        *link // nil while parked or between hosts
	channels    map[uint32]*channel
	lastChannel uint32
}

// Open links to the session's host, and returns the hello to give the client. Run must follow.
func Open(ctx context.Context, h *hosts.Hosts, p *Parking, c hosts.Caller, send Sender, log *slog.Logger) (*Relay, *protocol.Frame, error) {
	r := &Relay{hosts: h, parking: p, caller: c, send: send, log: log, wanted: make(chan struct{}, 1), channels: map[uint32]*channel{}}
	first, hello, err := r.dial(ctx)
	if err != nil {
		return nil, nil, err
	}
	r.first, r.shown, r.generation, r.readOnly = first, *hello.Session, hello.Session.Generation, hello.ReadOnly
	return r, hello, nil
}

// Run carries the session's frames to the client, and returns why it can no longer.
func (r *Relay) Run(ctx context.Context) error {
	l := r.first
	r.first = nil
	for {
		revision, err := r.carry(ctx, l)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil:
			err = r.park(ctx, revision)
		case errors.Is(err, errLinkLost):
			r.log.Debug("linking again", "error", err)
			err = r.reportLostSignals()
			if time.Since(l.opened) < relinkDelay {
				err = errors.Join(err, sleep(ctx, relinkDelay))
			}
		}
		if err == nil {
			l, err = r.relink(ctx)
		}
		if err != nil {
			return err
		}
	}
}

func (r *Relay) park(ctx context.Context, revision int64) error {
	defer r.parking.park(ctx, r.caller.Session, revision, r.wanted)()
	select {
	case <-r.wanted:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// relinkDelay keeps a relay whose links fail at once from spinning.
const relinkDelay = 50 * time.Millisecond

func (r *Relay) relink(ctx context.Context) (*link, error) {
	for began := time.Now(); ; {
		l, hello, err := r.dial(ctx)
		if err == nil {
			if err = r.greeted(*hello.Session); err != nil {
				l.close()
			}
			return l, err
		}
		if protocol.AsProblem(err).RetryAfter == 0 || time.Since(began) > relinkTimeout {
			return nil, err
		}
		if err := sleep(ctx, time.Second); err != nil {
			return nil, err
		}
	}
}

// greeted tells the client what became of the session while there was no link.
func (r *Relay) greeted(session protocol.Session) error {
	if session.Generation != r.generation {
		return cluster.WentBack(session)
	}
	if session.State == r.shown.State && session.Reason == r.shown.Reason {
		return nil
	}
	r.shown = session
	return r.send(&protocol.Frame{Type: protocol.FrameSession, Session: &session}, nil)
}

// Refusal returns the frame that tells a client of an error. On a closed channel it is the last.
func Refusal(c hosts.Caller, channel uint32, err error, closed bool) *protocol.Frame {
	problem := protocol.AsProblem(err)
	problem.SessionID, problem.RequestID = c.Session, c.RequestID
	return &protocol.Frame{Type: protocol.FrameError, Channel: channel, Problem: problem, Closed: closed}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
