//go:build linux

package session

import (
	"context"
	"fmt"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/checkpoint"
	"github.com/berth-sh/berth/vmhost/internal/egress"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/guestconn"
	"github.com/berth-sh/berth/vmhost/internal/network"
	"github.com/berth-sh/berth/vmhost/internal/pool"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/secrets"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// awake is all that exists only from a session's wake until it sleeps.
type awake struct {
	// Fixed at construction.
	s           *Session
	machine     *pool.Machine
	releaseRoom func()
	endTurn     func() // of its start; it can be called again
	vault       *snapshot.Vault
	authority   *egress.Authority
	egress      network.Egress
	since       time.Time
	polling     chan struct{} // full while a report is being fetched, so that they come in order

	// Owned by Run.
	frozen       bool
	lapsedAt     time.Time // when the machine was last frozen for want of a lease
	shortLinks   int       // in a row
	agentVersion int
	ceilingAt    time.Time // when the tenant's settings that egress goes by were made
	unsavableAt  time.Time // when a delete first failed to save the volumes, since they were last saved
	schedule     checkpoint.Schedule

	// Guarded by the session's lock. Only Run writes conn, and so may read it without.
	conn      *guestconn.Conn // nil unless the guest runs and can be reached
	secrets   *secrets.Live
	activity  activity
	usage     usage
	final     *record.Seen // once the machine has stopped
	pauseOwed bool         // one that was asked for has failed, and the session has not been used since
}

// seen returns what has been observed up to now. It needs the lock.
func (a *awake) seen() record.Seen {
	if a.final != nil {
		return *a.final
	}
	seen := a.usage.Seen
	seen.Refusals = a.s.Audit.Refusals(seen.Refusals)
	seen.Usage.AwakeSeconds += time.Since(a.since).Seconds()
	seen.Usage.StoredBytes = a.s.record.Seen.Usage.StoredBytes
	a.egress.Count(&seen.Usage)
	return seen
}

// addNews puts in a record what has changed while this host ran the machine.
func (a *awake) addNews(r *record.Record) {
	a.s.mu.Lock()
	defer a.s.mu.Unlock()
	a.secrets.Update(nil, time.Now())
	a.secrets.Set().Seal(a.vault, r)
	r.Seen = a.seen()
}

func (a *awake) currentSecrets() secrets.Set {
	a.s.mu.Lock()
	defer a.s.mu.Unlock()
	return a.secrets.Set()
}

func (a *awake) updateEgress() {
	ceiling := a.s.host.Policies.Of(a.s.Tenant).MaxNetwork
	a.egress.Update(network.Rules(a.s.record, a.currentSecrets(), ceiling))
}

// followCeiling narrows or widens the way out when the tenant's ceiling has changed.
func (a *awake) followCeiling() {
	if at := a.s.host.Tenants.Known(a.s.Tenant).UpdatedAt; !at.Equal(a.ceilingAt) {
		a.ceilingAt = at
		a.updateEgress()
	}
}

// updateAccess brings the machine into line with a change of network or secrets that has been stored.
func (a *awake) updateAccess(changes map[string]*protocol.Secret, now time.Time) {
	a.s.mu.Lock()
	a.secrets.Update(changes, now)
	a.s.mu.Unlock()
	a.updateEgress()
	if a.conn == nil || changes == nil {
		return
	}
	// If the link ends first, the next one's hello makes up for it.
	ctx, cancel := context.WithTimeout(a.s.work(), a.s.host.HangTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, a.conn.Link.Close)()
	if _, err := a.conn.Link.Call(ctx, guest.Request{Secrets: new(a.currentSecrets().Files(now))}); err != nil {
		a.conn.Fail(err)
	}
}

func (a *awake) freeze() error {
	a.disconnect()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(a.s.host.Context), a.s.host.HangTimeout)
	defer cancel()
	if err := a.machine.Freeze(ctx); err != nil {
		return fmt.Errorf("freeze the machine: %w", err)
	}
	a.frozen = true
	return nil
}

// fence freezes a machine that another host may be about to replace.
func (a *awake) fence() error {
	if a.frozen {
		return nil
	}
	a.lapsedAt = time.Now()
	a.s.log.Warn("the lease has lapsed; freezing the machine until its owner is known")
	return a.freeze()
}

// awaitNewsOfLease reports false once a fenced machine has waited for as long as a lease lasts.
func (a *awake) awaitNewsOfLease() bool {
	left := time.Until(a.lapsedAt.Add(a.s.host.Lease))
	if left <= 0 {
		return false
	}
	select {
	case <-a.s.news:
		return true
	case <-time.After(left):
	case <-a.s.host.Context.Done():
	}
	return false
}

// stop leaves nothing of the machine on this host.
func (a *awake) stop() {
	a.disconnect()
	a.machine.Discard(a.s.log)
	a.endTurn()
	a.releaseRoom()
	a.s.mu.Lock()
	defer a.s.mu.Unlock()
	a.final = new(a.seen())
	a.s.Processes.EndSpans()
}

// usage is what a guest has used, as of its last report.
type usage struct {
	record.Seen
	last *guest.Status // that report, or nil
}

// observe adds what the guest has used since its last report.
// Its counts go on from a snapshot, so the first only sets the start.
func (u *usage) observe(status guest.Status) {
	if u.last == nil {
		u.last = &status
	}
	const most = 1 << 50 // so that no guest makes a sum overflow
	grow := func(total *int64, from, to int64) { *total = min(*total+min(max(0, to-from), most), most) }
	grow(&u.Usage.DiskReadBytes, u.last.DiskRead, status.DiskRead)
	grow(&u.Usage.DiskWrittenBytes, u.last.DiskWritten, status.DiskWritten)
	u.Usage.CPUSeconds += max(0, status.CPU-u.last.CPU).Seconds()
	u.Usage.PeakMemoryBytes = max(u.Usage.PeakMemoryBytes, status.PeakMemory)
	u.Usage.DiskUsedBytes = max(0, status.DiskUsed)
	u.Ports = status.Ports
	u.last = &status
}
