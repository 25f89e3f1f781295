//go:build linux

package host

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
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/admission"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/session"
)

const (
	// moveSweep is the longest time between two looks at the moves.
	moveSweep   = time.Minute
	movesAtOnce = 4
)

// takeOver wakes the sessions that stopping hosts have left at work, and restores those of dead hosts, until ctx
// ends. Every host does, so they spread. It looks when a host comes, goes or drains, and then less and less often.
func (h *Host) takeOver(ctx context.Context) {
	var last []string
	var due time.Time
	interval := moveSweep
	for cluster.Sleep(ctx, h.Lease/8) == nil {
		hosts, err := h.Directory.Hosts(ctx)
		if err != nil {
			continue // the listing reports that
		}
		h.Patience.Note(hosts)
		seen := []string{h.ID}
		for _, host := range hosts {
			seen = append(seen, fmt.Sprint(host.ID, host.Drained))
		}
		draining := func(host directory.Host) bool { return host.Draining && !host.Drained }
		if slices.ContainsFunc(hosts, draining) || !slices.Equal(seen, last) {
			last = seen
			interval = h.Lease / 16
		} else if time.Now().Before(due) {
			continue
		}
		h.takeMoves(ctx)
		interval = min(2*interval, moveSweep)
		due = time.Now().Add(interval)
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
			if err != nil && ctx.Err() == nil && !errors.Is(err, cluster.ErrMoved) && !admission.LacksRoom(err) {
				h.Log.Warn("cannot wake a session whose host has gone",
					"tenant", move.Tenant, "session", move.ID, "error", err)
			}
			if err == nil || errors.Is(err, protocol.ErrSnapshotDamaged) {
				_ = h.Records.Settle(ctx, move) // or the next time
			}
			return nil
		})
	}
	_ = group.Wait() // none fails
}

// takeMove returns nil if the session is awake or needs no waking,
// and [cluster.ErrMoved] if it is not this host's to wake just now.
func (h *Host) takeMove(ctx context.Context, move record.Move) error {
	r, err := h.Records.Get(ctx, move.Tenant, move.ID)
	switch {
	case errors.Is(err, protocol.ErrSessionNotFound):
		return nil
	case err != nil:
		return err
	case r.Epoch == move.Epoch && r.HostID != "": // it is still being stored
		return cluster.ErrMoved
	case !r.AwaitsHost(move.Epoch):
		return nil
	case r.Limits.MemoryMiB > h.Admission.FreeMiB():
		return cluster.ErrMoved
	}
	if _, err := h.Runtimes.ForStored(h.Context, r.Origin, r.Files != ""); err != nil {
		return cluster.ErrMoved
	}
	if routes, err := h.Directory.Lookup(ctx, r.ID); err == nil && routes[0].Holder != "" {
		return cluster.ErrMoved
	}
	return h.withSession(ctx, r.Tenant, r.ID, func(s *session.Session) error { return s.TakeOver(ctx, move.Epoch) })
}
