//go:build linux

package session

import (
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// phase is what this host has of a session, and is doing with it.
type phase int

const (
	asleep        phase = iota // it has no lease, and the record is the truth
	starting                   // it has the lease, and the record does not name this host yet
	running                    // the record does, and the guest runs while the lease is valid
	checkpointing              // the machine is being copied to the host's disk, and will run on
	pausing                    // the machine is being stored, and the pause can still be called off
	stopped                    // the guest will run no more, and what is left of it waits for the bucket
	gone                       // this Session will change no more
)

// moves lists the phases that may follow each one.
var moves = map[phase][]phase{
	asleep:        {starting, gone},
	starting:      {running, asleep, gone},
	running:       {checkpointing, pausing, stopped, gone},
	checkpointing: {running, stopped, gone},
	pausing:       {running, stopped, gone},
	stopped:       {asleep, gone},
}

func (p phase) String() string {
	return [...]string{"asleep", "starting", "running", "checkpointing", "pausing", "stopped", "gone"}[p]
}

func (p phase) hasMachine() bool { return p == running || p == checkpointing || p == pausing }

// status is a session's phase, and what its users are told meanwhile.
type status struct {
	phase phase
	shown shown
	why   error // that it is gone
}

// shown is a state that the record does not hold, or not yet. The zero value lets the record speak.
type shown struct {
	state  protocol.State
	reason protocol.Reason
	detail string
	ended  time.Time // of a session that is being deleted
}

// move goes to the next phase, and tells those who watch the session.
func (s *Session) move(next phase, as shown) { s.mu.Change(func() { s.enter(next, as) }) }

// enter is move for a caller who has the lock. By now the work of a move has been
// done, so one that the table lacks is made all the same, and logged as a fault.
func (s *Session) enter(next phase, as shown) {
	if next != s.phase && !slices.Contains(moves[s.phase], next) {
		s.log.Error(WrongMove, "from", s.phase, "to", next)
	}
	s.phase, s.shown = next, as
}

// WrongMove is logged for a move that the table lacks.
const WrongMove = "a session made a move that it never should"

// endingOf returns how the processes end whose session is in a state, or nothing if they live on.
func endingOf(state protocol.State) protocol.Status {
	switch state {
	case protocol.StateCrashed:
		return protocol.StatusLost
	case protocol.StateTerminated:
		return protocol.StatusKilled
	}
	return ""
}
