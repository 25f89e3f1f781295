//go:build linux

package record

import (
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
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
	goesOn := state == protocol.StateCrashed || r.PausedByShutdown() || r.AwaitsBoot()
	if !goesOn {
		r.AwakeUntil = time.Time{}
	}
}

// CountAwakeLimit starts the awake limit afresh.
func (r *Record) CountAwakeLimit(now time.Time) {
	r.AwakeUntil = time.Time{}
	if r.AwakeLimit > 0 {
		r.AwakeUntil = now.Add(r.AwakeLimit.Std()).UTC()
	}
}

// PastAwakeLimit reports whether the awake limit has run out.
func (r Record) PastAwakeLimit(now time.Time) bool {
	return !r.AwakeUntil.IsZero() && !now.Before(r.AwakeUntil)
}

// Terminate makes the record a tombstone, which keeps its output and the volumes that are still to be released.
func (r *Record) Terminate(reason protocol.Reason, at time.Time, volumes []stored.Mounted) {
	r.Disown(protocol.StateTerminated, reason, "")
	r.EndedAt = at
	r.Volumes = volumes
	r.Machine, r.MachineOutput = "", ""
	r.DropFiles()
	r.Private, r.Secrets = nil, nil
	r.Seen.Ports, r.Seen.Usage.StoredBytes = nil, 0
	r.Origin.Image, r.Origin.Base = stored.Set{}, stored.Set{} // or collection would keep them
}

// GoBackTo makes a snapshot the session's stored state.
func (r *Record) GoBackTo(from Snapshot, at time.Time) {
	r.Origin, r.Machine = from.Origin, from.Machine
	r.MachineOutput, r.Output = from.MachineOutput, from.MachineOutput
	r.StoredAt, r.BootsNext = at, false
	r.DropFiles()
	if from.Files != "" {
		r.Files, r.FilesAt = from.Files, at
	}
}

// SetFiles makes the record name files, and volumes, that are newer than its machine. It can be repeated.
func (r *Record) SetFiles(files snapshot.Ref, volumes []stored.Mounted, at time.Time) {
	if r.Files == "" {
		r.MachineVolumes = r.Volumes
	}
	r.Files, r.FilesAt, r.Volumes = files, at.UTC(), volumes
}

// LastStoredAt returns the time of the newest state that the record names.
func (r Record) LastStoredAt() time.Time {
	if r.Files != "" {
		return r.FilesAt
	}
	return r.StoredAt
}

// DropFiles undoes SetFiles, but for the volumes.
func (r *Record) DropFiles() { r.Files, r.FilesAt, r.MachineVolumes = "", time.Time{}, nil }

// GoBackToMachine undoes all of SetFiles.
func (r *Record) GoBackToMachine() {
	if r.MachineVolumes != nil {
		r.Volumes = r.MachineVolumes
	}
	r.DropFiles()
}

// AsSnapshot returns the session's newest stored state as a snapshot with no name.
func (r Record) AsSnapshot() Snapshot {
	s := Snapshot{
		Tenant: r.Tenant, Session: r.ID, Issuer: r.Issuer, Subject: r.Subject, Generation: r.Generation,
		Template: r.Template, Origin: r.Origin, Machine: r.Machine, MachineOutput: r.MachineOutput,
		Volumes: r.Volumes, Limits: r.Origin.Shape.In(r.Limits), Rules: r.Rules, CreatedAt: time.Now().UTC(),
	}
	if r.Files != "" {
		s.SetFiles(r.Files, r.Volumes)
		s.MachineOutput = r.Output // for its services
	}
	return s
}

// SetFiles makes the snapshot one of files alone.
func (s *Snapshot) SetFiles(files snapshot.Ref, volumes []stored.Mounted) {
	s.Files, s.Volumes = files, volumes
	s.Machine, s.MachineOutput, s.Origin.Base = "", "", stored.Set{}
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

// AwaitsBoot reports whether the session is in the middle of a restart.
func (r Record) AwaitsBoot() bool {
	return r.State == protocol.StatePaused && r.Reason == protocol.ReasonRestarted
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

// OvertakenBy reports whether a later record shows that another host has woken, deleted or rolled back the session,
// or has stored newer files of it.
func (r Record) OvertakenBy(later Record) bool {
	deleted := later.State == protocol.StateTerminated && r.State != protocol.StateTerminated
	otherState := r.HostID == "" && (later.Generation != r.Generation || later.Files != r.Files)
	return later.Epoch != r.Epoch || deleted || otherState
}
