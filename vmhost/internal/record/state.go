//go:build linux

package record

import (
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

// Own makes the record name the host that runs the session, from that epoch on.
func (r *Record) Own(hostID, hostName string, epoch int64) {
	r.HostID, r.LastHostID, r.Host = hostID, hostID, hostName
	r.Epoch = epoch
	r.Seized = false
	r.State = protocol.StateRunning
}

// Disown makes the record name no host.
func (r *Record) Disown(state protocol.State, reason protocol.Reason, detail string) {
	r.HostID, r.Host = "", ""
	r.State, r.Reason, r.Detail = state, reason, detail
}

// Terminate makes the record a tombstone, which keeps its output and the volumes that are still to be released.
func (r *Record) Terminate(reason protocol.Reason, at time.Time, volumes []stored.Mounted) {
	r.Disown(protocol.StateTerminated, reason, "")
	r.EndedAt = at
	r.Volumes = volumes
	r.Machine, r.MachineOutput = "", ""
	r.Private, r.Secrets = nil, nil
	r.Seen.Ports, r.Seen.Usage.StoredBytes = nil, 0
	r.Origin.Image, r.Origin.Base = stored.Set{}, stored.Set{} // or collection would keep them
}

// GoBackTo makes a snapshot the session's stored state.
func (r *Record) GoBackTo(from Snapshot, at time.Time) {
	r.Origin, r.Machine = from.Origin, from.Machine
	r.MachineOutput, r.Output = from.MachineOutput, from.MachineOutput
	r.StoredAt = at
}

// AsSnapshot returns the session's stored state as a snapshot with no name.
func (r Record) AsSnapshot() Snapshot {
	return Snapshot{
		Tenant: r.Tenant, Session: r.ID, Issuer: r.Issuer, Subject: r.Subject, Generation: r.Generation,
		Template: r.Template, Origin: r.Origin, Machine: r.Machine, MachineOutput: r.MachineOutput,
		Volumes: r.Volumes, Limits: r.Limits, Rules: r.Rules, CreatedAt: time.Now().UTC(),
	}
}

// WritesVolume reports whether the session holds a volume.
func (r Record) WritesVolume() bool {
	return slices.ContainsFunc(r.Volumes, func(m stored.Mounted) bool { return !m.ReadOnly })
}

// PausedByShutdown reports whether the session sleeps only because its host stopped.
func (r Record) PausedByShutdown() bool {
	return r.State == protocol.StatePaused && r.Reason == protocol.ReasonShutdown
}

// AwaitsRestore reports whether the session has crashed, and had asked to be restored then.
func (r Record) AwaitsRestore() bool {
	return r.State == protocol.StateCrashed && r.OnCrash == protocol.OnCrashRestore
}

// AwaitsHost reports whether a [Move] of that epoch still holds.
func (r Record) AwaitsHost(epoch int64) bool {
	return r.Epoch == epoch && (r.PausedByShutdown() || r.AwaitsRestore())
}

// SameMachine reports whether the processes that were read for r are also those of a later record.
func (r Record) SameMachine(later Record) bool {
	return r.Epoch == later.Epoch && r.State == later.State && r.Output == later.Output &&
		r.Generation == later.Generation
}

// OvertakenBy reports whether a later record shows that another host has woken, deleted or rolled back the session.
func (r Record) OvertakenBy(later Record) bool {
	deleted := later.State == protocol.StateTerminated && r.State != protocol.StateTerminated
	rolledBack := r.HostID == "" && later.Generation != r.Generation
	return later.Epoch != r.Epoch || deleted || rolledBack
}
