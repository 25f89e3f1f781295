// Package chaos plans a storm of faults, and judges the history of one. It
// starts nothing and waits for nothing: the tests in e2e do that.
package chaos

import (
	"fmt"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// The two processes of a session in a storm. Both print only [Line]s.
const (
	// Counter counts by itself, in generation 0.
	Counter = "counter"
	// Echo adds each line of its input to a file, the ledger, syncs that, and then prints the line.
	Echo = "echo"
)

// Line returns a numbered line without its newline. Each generation counts from 1.
func Line(generation, number int) string { return fmt.Sprintf("g%dn%d", generation, number) }

// Kind says which fields of an [Event] are set, beside Session.
type Kind string

// The kinds of event.
const (
	// Joined comes first for each session. It says whether that is Steady, whether it is a gVisor Sandbox,
	// the hosts' Lease, and in Duration their save_within.
	Joined Kind = "joined"
	// Struck is a Fault beginning, and Healed its end. Each names the Session, Host or Gateway that it is aimed at.
	Struck Kind = "struck"
	Healed Kind = "healed"

	// Typed is the line Text, just before it is sent to the Echo of Generation.
	Typed Kind = "typed"
	// Heard is Text, at Offset in the output of Process in Generation.
	Heard Kind = "heard"
	// Gap is notice that Count bytes of that output are gone. It goes on at Offset.
	Gap Kind = "gap"
	// Told is notice that Generation is over, for the reason in Text.
	Told Kind = "told"
	// Dropped is a socket that ended for good with no such notice, but with the error in Text.
	Dropped Kind = "dropped"
	// Drained is a client that has waited for all of Generation's output, of which the Counter has Offset bytes.
	Drained Kind = "drained"

	// Dialing comes before a connection through Gateway to a port, which sends back the lines that it gets.
	Dialing Kind = "dialing"
	// Carried is the line Text that has come back. They count from 1, in generation 0, and one is sent at a time.
	Carried Kind = "carried"
	// Cut is the end of a connection that was made, with the error in Text.
	Cut Kind = "cut"
	// Held is an upload of the session's machine that waits for a stalled bucket.
	Held Kind = "held"
	// Stood is a checkpoint for which the guest stood still for Duration.
	Stood Kind = "stood"

	// Wrote is the acknowledgement of a file whose name and content are Text. It was sent in Generation or later.
	Wrote Kind = "wrote"
	// Pausing comes before a request to pause, and Paused is its acknowledgement, with Generation and StoredAt.
	Pausing Kind = "pausing"
	Paused  Kind = "paused"
	// Stored is a Record that the bucket has accepted. Two that are close may be noted in either order.
	Stored Kind = "stored"

	// Found is the ledger in Text, and the Files, after the storm. Unreadable is the error in their place.
	Found      Kind = "found"
	Unreadable Kind = "unreadable"
	// Kept is the same as Found, for a snapshot that the session's record has named as kept.
	Kept Kind = "kept"
	// Counted is the Count of all VMMs while every session is awake. It has no Session.
	Counted Kind = "counted"
	// Swept lists what is Left while none is. It has no Session.
	Swept Kind = "swept"
)

// Event is one thing that a client, the bucket or the storm saw. A history has them in the order they were seen.
type Event struct {
	At         time.Time         `json:"at"`
	Kind       Kind              `json:"kind"`
	Session    string            `json:"session,omitempty"`
	Fault      Fault             `json:"fault,omitempty"`
	Host       string            `json:"host,omitempty"`
	Gateway    string            `json:"gateway,omitempty"`
	Steady     bool              `json:"steady,omitempty"`
	Sandbox    bool              `json:"sandbox,omitempty"`
	Duration   time.Duration     `json:"duration,omitempty"`
	Lease      time.Duration     `json:"lease,omitempty"`
	Generation int               `json:"generation,omitempty"`
	Process    string            `json:"process,omitempty"`
	Offset     int64             `json:"offset,omitempty"`
	Count      int64             `json:"count,omitempty"`
	Text       string            `json:"text,omitempty"`
	StoredAt   time.Time         `json:"stored_at,omitzero"`
	Record     Record            `json:"record,omitzero"`
	Files      map[string]string `json:"files,omitempty"`
	Left       []string          `json:"left,omitempty"`
}

// Record is the part of a session's record that says who has it.
type Record struct {
	ID           string          `json:"id"`
	Revision     int64           `json:"revision"`
	Generation   int             `json:"generation"`
	Owner        string          `json:"owner,omitempty"`
	Host         string          `json:"host,omitempty"`
	State        protocol.State  `json:"state"`
	Reason       protocol.Reason `json:"reason"`
	StoredAt     time.Time       `json:"stored_at,omitzero"`
	KeptSnapshot string          `json:"kept_snapshot,omitempty"`
	// Shared leaves what the session has stored to collection.
	Shared bool `json:"shared,omitempty"`
}
