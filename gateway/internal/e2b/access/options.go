package access

import (
	"encoding/json"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// OptionsKey is the key of a session's metadata that makes it a sandbox, and holds its [Options].
const OptionsKey = "e2b"

// Options is what a sandbox was created with that no setting of a session holds.
type Options struct {
	// AutoResume lets a call or a request for a port wake it once it is paused.
	AutoResume bool `json:"auto_resume,omitempty"`
	// TimeoutDropsMemory has it booted afresh after a pause at its timeout.
	TimeoutDropsMemory bool `json:"timeout_drops_memory,omitempty"`
	// DroppedMemory does the same for one pause that was asked for: that which stored it at this time, in Unix µs.
	DroppedMemory int64 `json:"dropped_memory,omitempty"`
	// Private ports need the traffic token.
	Private bool `json:"private,omitempty"`
	// Host is what its servers see as that header.
	Host       string `json:"host,omitempty"`
	NoInternet bool   `json:"no_internet,omitempty"`
}

// OptionsOf reports false for a session that is no sandbox, or is no longer one.
func OptionsOf(session *protocol.Session) (options Options, ok bool) {
	err := json.Unmarshal([]byte(session.Metadata[OptionsKey]), &options)
	return options, err == nil && session.State != protocol.StateTerminated
}

func (o Options) String() string {
	text, _ := json.Marshal(o) // cannot fail
	return string(text)
}

// Boots reports whether a sandbox that is paused goes on from its files alone.
func (o Options) Boots(session *protocol.Session) bool {
	return o.DroppedMemory == session.StoredAt.UnixMicro() && session.Reason == protocol.ReasonRequested ||
		o.TimeoutDropsMemory && session.Reason == protocol.ReasonAwakeLimit
}

// Paused reports whether a sandbox waits to be resumed. One that has no machine while its timeout counts does not:
// it is on its way to another host, or is being restored after a crash.
func Paused(session *protocol.Session) bool {
	stopped := session.State == protocol.StatePaused || session.State == protocol.StateCrashed
	return stopped && !time.Now().Before(session.AwakeUntil)
}

// Pausing reports whether a sandbox is on its way to being [Paused].
func Pausing(session *protocol.Session) bool {
	return session.State == protocol.StatePausing &&
		(session.Reason == protocol.ReasonRequested || session.Reason == protocol.ReasonAwakeLimit)
}

// Usable reports whether a call may reach the sandbox's guest, and so wake it.
func (o Options) Usable(session *protocol.Session) bool {
	if !Paused(session) && !Pausing(session) {
		return true
	}
	return o.AutoResume && !o.Boots(session)
}
