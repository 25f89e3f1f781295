package protocol

import "time"

// AuditKind is what an [AuditEvent] tells of.
type AuditKind string

// The kinds of event, each with the fields that it sets.
const (
	AuditCreated    AuditKind = "session.created"    // Template, Name of the parent or snapshot
	AuditState      AuditKind = "session.state"      // State, Reason, Detail
	AuditUpdated    AuditKind = "session.updated"    // Detail names the fields
	AuditCheckpoint AuditKind = "session.checkpoint" // Bytes
	AuditForked     AuditKind = "session.forked"     // Name of the fork
	AuditSnapshot   AuditKind = "session.snapshot"   // Name
	AuditCleared    AuditKind = "session.cleared"    // Detail says what was removed
	AuditAttached   AuditKind = "attachment.opened"  // Detail says to what; Port for a preview or a forward
	AuditDetached   AuditKind = "attachment.closed"
	AuditStarted    AuditKind = "process.started"    // Process, Command
	AuditEnded      AuditKind = "process.ended"      // Process, Status, ExitCode
	AuditCell       AuditKind = "cell.started"       // Process, Name of the context, Command, Detail is the language
	AuditCellEnded  AuditKind = "cell.ended"         // Process, Name, Detail is the status
	AuditLookup     AuditKind = "network.lookup"     // Name, Result, Detail
	AuditConnection AuditKind = "network.connection" // Name, Address, Port, Result, Detail, BytesSent, BytesReceived
	AuditPackage    AuditKind = "package"            // Registry, Name, Version, Source, Result, Detail, Bytes
	AuditFile       AuditKind = "file"               // Op, Path, Result, Detail, Bytes
	AuditChanges    AuditKind = "workspace.changed"  // Paths, Truncated, ReportedByGuest
	AuditRefused    AuditKind = "request.refused"    // Code, Detail
	AuditDropped    AuditKind = "audit.dropped"      // Count events could not be kept
)

// AuditKinds is every kind of event.
var AuditKinds = []AuditKind{
	AuditCreated, AuditState, AuditUpdated, AuditCheckpoint, AuditForked, AuditSnapshot, AuditCleared, AuditAttached,
	AuditDetached, AuditStarted, AuditEnded, AuditLookup, AuditConnection, AuditPackage, AuditFile, AuditChanges,
	AuditRefused, AuditDropped, AuditCell, AuditCellEnded,
}

// MaxAuditPageSize is the most events in one page of a trail.
const MaxAuditPageSize = 1000

// EventsStart is the cursor of the oldest event that a tenant's stream still has.
const EventsStart = "start"

// The results of what a policy decides on.
const (
	ResultAllowed = "allowed"
	ResultRefused = "refused" // by policy
	ResultFailed  = "failed"
)

// AuditEvent is one entry of a session's audit trail.
type AuditEvent struct {
	// ID orders a session's events, and resumes its list after this one.
	ID string `json:"id"`
	// Cursor is set in the tenant's stream, and resumes that after this event.
	Cursor  string    `json:"cursor,omitempty"`
	At      time.Time `json:"at"`
	Kind    AuditKind `json:"kind"`
	Tenant  string    `json:"tenant"`
	Session string    `json:"session"`
	// Owner is the subject that created the session, and OwnerIssuer that subject's issuer.
	Owner       string `json:"owner,omitempty"`
	OwnerIssuer string `json:"owner_issuer,omitempty"`
	// Issuer, Subject and RequestID say who asked, where someone did.
	Issuer    string `json:"issuer,omitempty"`
	Subject   string `json:"subject,omitempty"`
	RequestID string `json:"request_id,omitempty"`
	Host      string `json:"host,omitempty"`

	State    State    `json:"state,omitempty"`
	Reason   Reason   `json:"reason,omitempty"`
	Template string   `json:"template,omitempty"`
	Process  string   `json:"process,omitempty"`
	Command  string   `json:"command,omitempty"`
	Status   Status   `json:"status,omitempty"`
	ExitCode *int     `json:"exit_code,omitempty"`
	Name     string   `json:"name,omitempty"`
	Address  string   `json:"address,omitempty"`
	Port     int      `json:"port,omitempty"`
	Registry string   `json:"registry,omitempty"`
	Version  string   `json:"version,omitempty"`
	Source   string   `json:"source,omitempty"`
	Op       string   `json:"op,omitempty"`
	Path     string   `json:"path,omitempty"`
	Paths    []string `json:"paths,omitempty"`
	// Truncated means that some text, or Paths, was cut short.
	Truncated bool `json:"truncated,omitempty"`
	// ReportedByGuest marks what root in the guest could have made up.
	ReportedByGuest bool `json:"reported_by_guest,omitempty"`

	Result        string `json:"result,omitempty"`
	Code          Code   `json:"code,omitempty"`
	Detail        string `json:"detail,omitempty"`
	Count         int    `json:"count,omitempty"`
	Bytes         int64  `json:"bytes,omitempty"`
	BytesSent     int64  `json:"bytes_sent,omitempty"`
	BytesReceived int64  `json:"bytes_received,omitempty"`
}

// AuditList is one page of GET .../audit, oldest first.
type AuditList struct {
	Events []AuditEvent `json:"events"`
	// NextCursor is empty on the last page.
	NextCursor string `json:"next_cursor,omitempty"`
}
