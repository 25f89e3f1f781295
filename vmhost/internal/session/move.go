//go:build linux

package session

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

const (
	// moveSweep is the longest time between two looks at the moves.
	moveSweep   = time.Minute
	movesAtOnce = 4
)

// atWork reports whether the session would lose by sleeping until it is next used: whether
// more than recent use holds it awake. Until its guest has reported, that has to be assumed.
func (s *Session) atWork() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	working := slices.ContainsFunc(s.holds(time.Now()), func(hold protocol.Hold) bool { return hold.Kind != "activity" })
	return s.pauseOwed == "" && (working || len(s.activity.samples) == 0)
}

func pausedByShutdown(r record.Record) bool {
	return r.State == protocol.StatePaused && r.Reason == protocol.ReasonShutdown
}

func awaitsRestore(r record.Record) bool {
	return r.State == protocol.StateCrashed && r.OnCrash == protocol.OnCrashRestore
}

// stayAsleep calls off the move of a session that is paused already.
func (s *Session) stayAsleep() error {
	return s.write(func(r *record.Record) error {
		r.Reason = protocol.ReasonRequested
		return nil
	})
}

// takeOver wakes the sessions that stopping hosts have left at work, and restores those of dead hosts, until ctx
// ends. Every host does, so they spread. It looks when a host comes, goes or drains, and then less and less often.
func (h *Host) takeOver(ctx context.Context) {
	var last []string
	var due time.Time
	for wait := moveSweep; sleep(ctx, h.Lease/8) == nil; {
		hosts, err := h.Directory.Hosts(ctx)
		if err != nil {
			continue // the listing reports that
		}
		seen, draining := []string{h.ID}, false
		for _, host := range hosts {
			seen, draining = append(seen, fmt.Sprint(host.ID, host.Drained)), draining || host.Draining && !host.Drained
		}
		if draining || !slices.Equal(seen, last) {
			last, due, wait = seen, time.Time{}, h.Lease/16
		}
		if time.Now().Before(due) {
			continue
		}
		h.takeMoves(ctx)
		wait = min(2*wait, moveSweep)
		due = time.Now().Add(wait)
	}
}

func (h *Host) takeMoves(ctx context.Context) {
	moves, err := h.Records.Moves(ctx)
	if err != nil && ctx.Err() == nil {
		h.Log.Warn("cannot look for the sessions of drained hosts", "error", err)
	}
	rand.Shuffle(len(moves), func(i, j int) { moves[i], moves[j] = moves[j], moves[i] })
	var group errgroup.Group
	group.SetLimit(movesAtOnce)
	for _, move := range moves {
		group.Go(func() error {
			err := h.takeMove(ctx, move)
			if err != nil && ctx.Err() == nil && !errors.Is(err, cluster.ErrMoved) && !lacksRoom(err) {
				h.Log.Warn("cannot wake a session whose host has gone", "tenant", move.Tenant, "session", move.ID, "error", err)
			}
			if err == nil || errors.Is(err, protocol.ErrSnapshotDamaged) {
				_ = h.Records.Settle(ctx, move) // or the next time
			}
			return nil
		})
	}
	_ = group.Wait() // none fails
}

// takeMove returns nil if the session is awake or needs no waking, and [cluster.ErrMoved] if it is not this host's to wake just now.
func (h *Host) takeMove(ctx context.Context, move record.Move) error {
	waits := func(r record.Record) bool { return r.Epoch == move.Epoch && (pausedByShutdown(r) || awaitsRestore(r)) }
	r, err := h.Records.Get(ctx, move.Tenant, move.ID)
	switch {
	case errors.Is(err, protocol.ErrSessionNotFound):
		return nil
	case err != nil:
		return err
	case r.Epoch == move.Epoch && r.Owner != "": // it is still being stored
		return cluster.ErrMoved
	case !waits(r):
		return nil
	case r.Limits.MemoryMiB > h.FreeMiB() || r.Origin.LoadsOn(h.Runtime.Platform()) != nil:
		return cluster.ErrMoved
	}
	if routes, err := h.Directory.Lookup(ctx, r.ID); err == nil && routes[0].Holder != "" {
		return cluster.ErrMoved
	}
	s, err := h.Open(ctx, adminOf(r.Tenant), r.ID, cluster.AccessOwn)
	if err != nil {
		return err
	}
	defer s.Close()
	return s.do(ctx, func() error {
		if !waits(s.record) || awaitsRestore(s.record) && !s.restoresUnasked() {
			return nil
		}
		return s.wake(protocol.ReasonWoken)
	})
}
