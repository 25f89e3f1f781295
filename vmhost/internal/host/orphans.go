//go:build linux

package host

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/session"
)

const (
	// orphanSweep is how often the markers are looked at though no host has come or gone.
	orphanSweep   = time.Minute
	orphansAtOnce = 256
)

// orphans finds the sessions whose host has died, so that they show as crashed though nobody asks for them.
type orphans struct {
	host   *Host
	listed []string // the hosts, when none was last found to have left a session
	at     time.Time
}

func (o *orphans) find(ctx context.Context) error {
	h := o.host
	hosts, err := h.Directory.Hosts(ctx)
	if err != nil {
		return nil // the listing reports that
	}
	var listed []string
	for _, host := range hosts {
		listed = append(listed, host.ID)
	}
	if slices.Equal(listed, o.listed) && time.Since(o.at) < orphanSweep {
		return nil
	}
	marked, err := h.Records.MarkedHosts(ctx)
	var group errgroup.Group
	group.SetLimit(orphansAtOnce)
	var found bool
	for _, id := range marked {
		if id == h.ID || slices.Contains(listed, id) {
			continue
		}
		markers, listErr := h.Records.Markers(ctx, id, 4*orphansAtOnce)
		found = found || len(markers) > 0
		err = errors.Join(err, listErr)
		for _, marker := range markers {
			group.Go(func() error { return o.adopt(ctx, id, marker) })
		}
	}
	if err := errors.Join(err, group.Wait()); err != nil {
		_ = cluster.Sleep(ctx, h.Lease) // before the next try
		return err
	}
	if !found {
		o.listed, o.at = listed, time.Now()
	}
	return nil
}

// adopt opens the session, which seizes it unless its host proves to be alive, and removes a marker that no longer
// holds. One that is to be restored is offered to every host: this one may have no room for all that another had.
func (o *orphans) adopt(ctx context.Context, from string, marker record.Marker) error {
	h := o.host
	current, err := h.Records.Get(ctx, marker.Tenant, marker.ID)
	if err == nil && current.HostID == from {
		err = h.withSession(ctx, marker.Tenant, marker.ID, func(*session.Session) error { return nil })
		if errors.Is(err, cluster.ErrMoved) {
			return nil
		}
		if err != nil {
			return err
		}
		current, err = h.Records.Get(ctx, marker.Tenant, marker.ID)
	}
	if err == nil && current.AwaitsRestore() {
		if err := h.Records.AskToMove(ctx, current); err != nil {
			return err
		}
	} else if errors.Is(err, protocol.ErrStorageUnavailable) || ctx.Err() != nil {
		return err
	}
	return h.Records.Unmark(ctx, marker)
}
