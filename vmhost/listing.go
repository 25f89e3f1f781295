//go:build linux

package vmhost

import (
	"context"
	"time"

	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/session"
)

// listing is a host's entry in the directory.
type listing struct {
	host      *session.Host
	url       string
	directory directory.Directory
}

// keep announces the host until drained is closed, as draining once ctx has
// ended. It calls ready, unless that is nil, after the first success.
func (l *listing) keep(ctx context.Context, drained <-chan struct{}, ready func()) {
	h, lasting, stopping := l.host, context.WithoutCancel(ctx), ctx.Done()
	ticker := time.NewTicker(h.Lease / 8)
	defer ticker.Stop()
	for failing := false; ; {
		err := l.directory.Announce(lasting, directory.Host{
			ID: h.ID, Name: h.Name, URL: l.url, FreeMiB: h.FreeMiB(), Kind: h.Driver.Platform().String(), Draining: ctx.Err() != nil,
		}, h.Lease)
		switch {
		case err != nil && !failing:
			h.Log.Error("cannot reach the directory; running sessions carry on", "error", err)
		case err == nil && failing:
			h.Log.Info("the directory is back")
		}
		if failing = err != nil; !failing && ready != nil {
			ready()
			ready = nil
		}
		select {
		case <-ticker.C:
		case <-stopping:
			stopping = nil
		case <-drained:
			_ = l.directory.Withdraw(lasting, h.ID) // or the entry runs out
			return
		}
	}
}
