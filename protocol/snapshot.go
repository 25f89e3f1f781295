package protocol

import "time"

// MaxForks is the most sessions that one call may fork.
const MaxForks = 64

// Snapshot is a session at one instant, kept under a name until it is deleted.
type Snapshot struct {
	Name string `json:"name"`
	// Session is the one that it was taken of, and Issuer and Subject are that session's owner.
	Session   string    `json:"session"`
	Issuer    string    `json:"issuer,omitempty"`
	Subject   string    `json:"subject"`
	Template  string    `json:"template"`
	Limits    Limits    `json:"limits"`
	Isolation Isolation `json:"isolation,omitempty"`
	Driver    string    `json:"driver"`
	// FilesOnly is set on one that has no memory, so that a session from it is booted.
	FilesOnly bool      `json:"files_only,omitempty"`
	CreatedAt time.Time `json:"created_at"`
}

// SnapshotRequest is the body of POST .../snapshots. Without a name, the snapshot gets a random one.
type SnapshotRequest struct {
	Name string `json:"name,omitempty"`
}

// SnapshotList is one page of GET /v1/snapshots, in order of name.
type SnapshotList struct {
	Snapshots  []Snapshot `json:"snapshots"`
	NextCursor string     `json:"next_cursor,omitempty"`
}

// RollbackRequest is the body of POST .../rollback.
type RollbackRequest struct {
	// Snapshot must have been taken of this session.
	Snapshot string `json:"snapshot"`
}
