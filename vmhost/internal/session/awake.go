//go:build linux

package session

import (
	"context"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/checkpoint"
	"github.com/berth-sh/berth/vmhost/internal/egress"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/guestconn"
	"github.com/berth-sh/berth/vmhost/internal/hostdisk"
	"github.com/berth-sh/berth/vmhost/internal/leftover"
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
	fence       *fence // the only way to thaw, freeze and dial the machine
	folder      leftover.Folder
	disk        *hostdisk.Machine
	releaseRoom func()
	endTurn     func() // of its start; it can be called again
	vault       *snapshot.Vault
	authority   *egress.Authority
	egress      network.Egress
	since       time.Time
	polling     chan struct{} // full while a report is being fetched, so that they come in order

	// Owned by Run.
	held         bool      // the link is, and waits to be resumed
	lapsedAt     time.Time // zero unless the machine is frozen for want of a lease
	shortLinks   int       // in a row
	agentVersion int
	ceilingAt    time.Time // when the tenant's settings that egress goes by were made
	unsavableAt  time.Time // when a delete first failed to save the volumes, since they were last saved
	schedule     checkpoint.Schedule
	pending      *pending
	storeRetry   backoff
	remindedOf   time.Time // the end of the awake limit for which the bucket has a reminder
	remindRetry  backoff
	keepFolder   bool // it has files that could not be stored
	stillKeeping bool // the runtime may be trying to keep its files after it has ended
	letGo        bool // the folder has been removed, or is a leftover

	// Guarded by the session's lock. Only Run writes conn and diskWait, and so may read them without.
	conn         *guestconn.Conn // nil unless the guest can be reached, if perhaps only after a hold
	diskWait     error           // why the guest stands still for want of room
	storeFailure error           // why the last checkpoint is not in the bucket
	secrets      *secrets.Live
	activity     activity
	usage        usage
	metrics      metrics
	writes       writes
	final        *record.Seen // once the machine has stopped
	pauseOwed    bool         // one that was asked for has failed, and the session has not been used since
	sealed       bool         // a pause has noted the processes, and would miss what is queued for the guest now
	rebootAsked  bool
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
	a.egress.UpdatePackages(a.s.record)
}

// followCeiling narrows or widens the way out when the tenant's ceiling has changed.
func (a *awake) followCeiling() {
	if at := a.s.host.Tenants.Known(a.s.Tenant).UpdatedAt; !at.Equal(a.ceilingAt) {
		a.ceilingAt = at
		a.updateEgress()
	}
}

// secretFiles needs the lock.
func (a *awake) secretFiles(now time.Time) guest.Secrets {
	files := a.secrets.Set().Files(now)
	files.Keep = a.s.Processes.AgentKeys(files.Keep)
	return files
}

// keepFiles leaves the files of a machine that is about to end in its folder, if they would end with it.
func (a *awake) keepFiles() error {
	a.disconnect()
	if a.machine.Ended() {
		return nil
	}
	if err := a.fence.Freeze(); err != nil {
		return err
	}
	a.s.host.Disk.MakeRoom()
	err := a.machine.KeepFiles(context.WithoutCancel(a.s.host.Context))
	a.stillKeeping = err != nil
	return err
}

// halt leaves the machine frozen for good, if it has not ended.
func (a *awake) halt() {
	a.stopUpload()
	if err := a.freeze(); err != nil {
		a.s.log.Warn("killed a machine that was being stopped", "error", err)
	}
	a.endTurn()
	a.s.mu.Lock()
	defer a.s.mu.Unlock()
	a.final = new(a.seen())
	a.s.Processes.EndSpans()
}

// end ends the machine, and leaves its folder. It can be called again.
func (a *awake) end() {
	a.disconnect()
	a.fence.end()
	a.machine.End(a.s.log)
	a.releaseRoom()
}

// discard leaves nothing of the machine on this host, unless its files could not be stored.
func (a *awake) discard() {
	if a.letGo {
		return
	}
	a.letGo = true
	a.dropPending()
	a.end()
	a.disk.Close()
	if a.keepFolder {
		a.machine.Release(a.s.log)
		return
	}
	a.folder.Disown()
	if a.stillKeeping {
		_ = a.s.host.Sweep(a.folder.Dir) // or that gives up by itself
	}
	a.machine.Discard(a.s.log)
}

// handOver ends a machine that cannot be stored as the session's, and hands its files to the host.
func (a *awake) handOver() {
	if a.letGo {
		return
	}
	a.letGo = true
	a.dropPending()
	if err := a.keepFiles(); err != nil {
		a.s.log.Error("cannot keep the machine's files yet", "error", err)
	}
	a.end()
	a.disk.Close()
	a.machine.Release(a.s.log)
	if err := a.folder.Sync(); err != nil {
		a.s.log.Warn("the machine's files may not outlast a reboot of the host", "error", err)
	}
	a.s.host.Leftovers.Add(a.folder)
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
