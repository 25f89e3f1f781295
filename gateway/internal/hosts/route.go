package hosts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/berth-sh/berth/gateway/internal/placement"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/directory"
)

const (
	// routeTimeout outlasts a dead host's lease, and the wait that follows it.
	routeTimeout = 45 * time.Second
	// noHostTimeout outlasts the moment after Redis is wiped in which no host is listed.
	noHostTimeout = 3 * time.Second
	// maxFullAsked is how many hosts that are listed as full may say so before the rest are believed.
	maxFullAsked = 3
)

var (
	// errUnanswered marks a failure after which the request may safely go to a host again.
	errUnanswered = errors.New("the host did not answer")
	errUnlisted   = errors.New("the host has left the directory")
	errDistrust   = protocol.ErrUnavailable.Errorf(
		"the gateway and its vmhost do not trust each other; the gateway's log has the fix")
	errInterrupted = protocol.ErrInterrupted.Errorf(
		"the session's host did not answer, so the request may or may not have taken effect")
)

// round is what came of offering a request to each host, none of which dealt with it.
type round struct {
	refusal   error // of a host that might not be every host's
	lasting   error // which asking again soon would not mend
	unoffered error // of the best host that lacks the isolation
	silent    bool  // a host that did not answer may have it
	moved     bool  // a host that sent the request on may take it next time
	fullAsked int
}

// note takes in a host's answer, and reports whether it is the request's.
func (r *round) note(host directory.Host, err error, guessing bool) (final bool) {
	switch {
	case errors.Is(err, protocol.ErrNoCapacity), errors.Is(err, protocol.ErrHostDiskFull):
		r.refusal = err
		if host.Full {
			r.fullAsked++
		}
	case errors.Is(err, protocol.ErrSnapshotMismatch):
		r.refusal = cmp.Or(r.refusal, err)
	case errors.Is(err, protocol.ErrIsolationUnavailable):
		r.unoffered = cmp.Or(r.unoffered, err)
	case errors.Is(err, cluster.ErrMoved):
		r.moved = true
	case errors.Is(err, errUnanswered):
		r.silent = true
	// Without the directory, that is also what a host says of another's session.
	case errors.Is(err, errDistrust), guessing && errors.Is(err, protocol.ErrUnavailable):
		r.lasting = err
	default:
		return true
	}
	return false
}

// route offers a request to one host after another, until one deals with it.
func (h *Hosts) route(
	ctx context.Context, session string, want placement.Want, offer func(directory.Host) error,
) error {
	began := time.Now()
	delay := 10 * time.Millisecond
	for {
		ranked, guessing, err := h.rank(ctx, session, want)
		timeout := routeTimeout
		if err != nil {
			timeout = noHostTimeout
		}
		var r round
		for _, host := range ranked {
			// A session that exists is never refused for want of room: its host answers, and the others send it on.
			if host.Full && r.fullAsked >= maxFullAsked && !r.moved {
				continue
			}
			offered := time.Now()
			err = offer(host)
			if time.Since(offered) > routeTimeout/3 {
				began = time.Now() // the host had the request, such as a long wait, and then lost it
			}
			if err == nil && session != "" {
				h.cache.noteServed(session, host.ID)
			}
			if r.note(host, err, guessing) {
				return err
			}
		}
		late := time.Since(began) > timeout
		switch {
		case r.refusal != nil && (!r.moved || late):
			return r.refusal
		case r.lasting != nil:
			return r.lasting
		case r.unoffered != nil && (!r.silent || late):
			return r.unoffered
		case late && len(ranked) == 0:
			return err
		case late:
			return fmt.Errorf("%w: %w", protocol.ErrUnavailable.Errorf("no vmhost could serve the request"), err)
		}
		if err := cluster.Sleep(ctx, delay); err != nil {
			return err
		}
		delay = min(2*delay, 500*time.Millisecond)
	}
}
