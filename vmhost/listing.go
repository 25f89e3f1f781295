//go:build linux

package vmhost

import (
	"context"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/host"
)

// listing is a host's entry in the directory.
type listing struct {
	host      *host.Host
	url       string
	directory directory.Directory
	// Each is closed when the host becomes so, and is nil once keep has seen that.
	draining, drained <-chan struct{}
}

func (l *listing) entry() directory.Host {
	h := l.host
	free := h.Admission.FreeMiB()
	var runtimes []protocol.HostRuntime
	for _, o := range h.Runtimes.Standing() {
		p := o.Platform()
		runtimes = append(runtimes, protocol.HostRuntime{
			Platform: p.String(), Isolation: p.Isolation(), Accelerator: p.Accelerator, WakeOnly: o.WakeOnly,
		})
	}
	return directory.Host{
		ID: h.ID, Name: h.Name, URL: l.url, Runtimes: runtimes,
		FreeMiB: free, CapacityMiB: h.Admission.CapacityMiB, Awake: h.Admission.Awake(),
		Full: free < h.Policies.Host.Defaults.Limits.MemoryMiB || h.Disk.Full(), DiskFull: h.Disk.Full(),
		Draining: l.draining == nil || l.drained == nil, Drained: l.drained == nil,
	}
}

// keep announces the host until stopped is closed. It calls ready after the first success.
func (l *listing) keep(stopped <-chan struct{}, ready func()) {
	h, lasting := l.host, context.Background()
	ticker := time.NewTicker(h.Lease / 8)
	defer ticker.Stop()
	for failing := false; ; {
		err := l.directory.Announce(lasting, l.entry(), h.Lease)
		switch {
		case err != nil && !failing:
			h.Log.Error("cannot reach the directory; running sessions carry on", "error", err)
		case err == nil && failing:
			h.Log.Info("the directory is back")
		}
		failing = err != nil
		if !failing && ready != nil {
			ready()
			ready = nil
		}
		select {
		case <-ticker.C:
		case <-l.draining:
			l.draining = nil
		case <-l.drained:
			l.drained = nil
		case <-stopped:
			_ = l.directory.Withdraw(lasting, h.ID) // or the entry runs out
			return
		}
	}
}

// optimistic is a directory that lets sessions start while Redis is away.
//
// It answers as a Redis that has just been wiped would, which is safe for the same reason: of two
// hosts that both get a lease only one can write the record, and a machine is frozen until its host has.
// The leases that elect a host for chores have no record behind them, and fail.
type optimistic struct{ directory.Directory }

func (f optimistic) Claim(ctx context.Context, session, host string, ttl time.Duration) (string, error) {
	holder, err := f.Directory.Claim(ctx, session, host, ttl)
	if err != nil && ctx.Err() == nil && strings.HasPrefix(session, "s_") {
		return host, nil // the listing reports the outage
	}
	return holder, err
}
