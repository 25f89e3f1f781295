package protocol

import "time"

// State is where a session is in its life.
type State string

// The states of a session.
const (
	StateStarting   State = "starting"
	StateRunning    State = "running"
	StatePausing    State = "pausing"
	StatePaused     State = "paused"
	StateResuming   State = "resuming"
	StateCrashed    State = "crashed"
	StateTerminated State = "terminated"
)

// Reason says why a session is in its state.
type Reason string

// The reasons.
const (
	ReasonCreated      Reason = "created"
	ReasonRequested    Reason = "requested" // someone called pause or resume
	ReasonIdle         Reason = "idle"
	ReasonAwakeLimit   Reason = "awake_limit"
	ReasonShutdown     Reason = "shutdown" // its host was stopped
	ReasonWoken        Reason = "woken"    // by input, or a request that needs the guest
	ReasonPauseFailed  Reason = "pause_failed"
	ReasonStoreFailed  Reason = "store_failed"   // it runs, and its checkpoint is not reaching the bucket
	ReasonHostDiskFull Reason = "host_disk_full" // its guest stands still until there is room
	ReasonRestored     Reason = "restored"       // from its newest files or its last checkpoint, after a crash
	ReasonRestarted    Reason = "restarted"      // by a request, or by a reboot from within
	ReasonIncompatible Reason = "incompatible"   // booted from its files, since no host could load its memory
	ReasonKernelPanic  Reason = "kernel_panic"
	ReasonGuestHung    Reason = "guest_hung"
	ReasonGuestExited  Reason = "guest_exited" // it powered off, or its agent ended
	ReasonVMMKilled    Reason = "vmm_killed"
	ReasonHostLost     Reason = "host_lost"
	ReasonUnreadable   Reason = "unreadable"  // its record is damaged, or from a later release
	ReasonRolledBack   Reason = "rolled_back" // to a named snapshot
	ReasonRescued      Reason = "rescued"     // booted from its disk alone
	ReasonRetention    Reason = "retention"   // it slept for longer than paused sessions are kept
	ReasonDeleted      Reason = "deleted"
	ReasonExpired      Reason = "expired" // its ttl ran out
)

// Hold is something that keeps a session awake.
type Hold struct {
	// Kind is "activity", "request", "command", "job", "connection", "cpu" or "no_idle_timeout".
	Kind    string `json:"kind"`
	Process string `json:"process,omitempty"`
	// Until is when the hold lapses, if nothing else happens. Some never do.
	Until time.Time `json:"until,omitzero"`
}

// Session is what a user returns to: a machine, awake or asleep.
type Session struct {
	ID     string `json:"id"`
	State  State  `json:"state"`
	Reason Reason `json:"reason"`
	// Detail explains Reason to a person.
	Detail string `json:"detail,omitempty"`
	// Host is empty while the session is on no host.
	Host string `json:"host"`
	// Isolation is empty only if its record cannot be read.
	Isolation Isolation `json:"isolation,omitempty"`
	// Driver is "firecracker", "qemu" or "gvisor"; Accelerator is "kvm", "emulated" or gVisor's "systrap".
	Driver      string `json:"driver"`
	Accelerator string `json:"accelerator"`
	// Generation changes when the machine goes back in time, as after a crash.
	Generation int    `json:"generation"`
	Tenant     string `json:"tenant"`
	// Issuer and Subject are its owner. Issuer is empty for a legacy owner.
	Issuer   string `json:"issuer,omitempty"`
	Subject  string `json:"subject"`
	Template string `json:"template"`
	// TemplateVersion is zero for the built-in template.
	TemplateVersion int `json:"template_version,omitempty"`
	// Parent is the session that it was forked from, and Snapshot the named snapshot that it was started from.
	Parent   string `json:"parent,omitempty"`
	Snapshot string `json:"snapshot,omitempty"`
	// Existed is only in the answer to a create or a fork. An earlier one with its idempotency key made the session.
	Existed bool `json:"existed,omitempty"`
	Settings
	Sudo         bool         `json:"sudo"`
	ReadOnlyRoot bool         `json:"read_only_root,omitempty"`
	Files        FilePolicy   `json:"files,omitzero"`
	Network      Network      `json:"network,omitzero"`
	Secrets      []SecretInfo `json:"secrets,omitempty"`
	Volumes      []Mount      `json:"volumes,omitempty"`
	// Ports are those on which the guest listens, or did when it was stored.
	Ports []int `json:"ports,omitempty"`
	// Refusals are the latest connections and packages that its policy refused, oldest first.
	Refusals []Refusal `json:"refusals,omitempty"`
	// Startup says how its machine last came to run.
	Startup   Startup   `json:"startup,omitzero"`
	CreatedAt time.Time `json:"created_at"`
	// ExpiresAt is when its ttl deletes it, and EndedAt when it was deleted.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
	// AwakeUntil is when its awake limit runs out. It is zero while that is not counting.
	AwakeUntil time.Time `json:"awake_until,omitzero"`
	// StoredAt is when the machine was last stored, and StoredBytes what that added to the bucket.
	StoredAt    time.Time `json:"stored_at,omitzero"`
	StoredBytes int64     `json:"stored_bytes,omitempty"`
	// UnstoredSince, while it runs, is when it was first seen to write files that the bucket lacks.
	UnstoredSince time.Time `json:"unstored_since,omitzero"`
	// KeptSnapshot names the last snapshot that Berth made unasked, of a state that the session did not go on from.
	KeptSnapshot string `json:"kept_snapshot,omitempty"`
	AwakeFor     []Hold `json:"awake_for,omitempty"`
}

// ResumeFrom is the state from which a crashed session goes on.
type ResumeFrom string

// The choices. Empty is FromFiles.
const (
	FromFiles      ResumeFrom = "files"      // its newest files, with processes only if they are the checkpoint's
	FromCheckpoint ResumeFrom = "checkpoint" // its last pause or checkpoint, with the processes that it had then
)

// ResumeRequest is the body of POST .../resume, which may be left out.
type ResumeRequest struct {
	From ResumeFrom `json:"from,omitempty"`
}

// Validate returns a problem that names what is wrong with r.
func (r ResumeRequest) Validate() error {
	if r.From != "" && r.From != FromFiles && r.From != FromCheckpoint {
		return ErrInvalidRequest.Errorf("from must be %s or %s, not %.40q", FromFiles, FromCheckpoint, r.From)
	}
	return nil
}

// Startup says where a machine came from, and how long that took.
type Startup struct {
	// Source is "pool", "restore" (of a template), "bucket" (a pause, a snapshot or a fork) or "boot" (of its files).
	Source string `json:"source"`
	Steps  []Step `json:"steps"`
}

// Step is one part of a [Startup].
type Step struct {
	// Name is "template", "fetch", "machine", "record" or "agent".
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
}

// SessionList is one page of GET /v1/sessions, newest first.
type SessionList struct {
	Sessions []Session `json:"sessions"`
	// NextCursor is empty on the last page. An earlier page may be short or empty.
	NextCursor string `json:"next_cursor,omitempty"`
}
