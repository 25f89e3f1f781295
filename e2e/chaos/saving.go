package chaos

import (
	"slices"
	"time"
)

const (
	// stallShare is how many times its stall a checkpoint may be put off for.
	stallShare = 50
	// Slack is for noticing a write, and for taking and uploading a checkpoint, on a busy computer.
	Slack = 10 * time.Second
)

// saving is how far the bucket is behind one session.
type saving struct {
	within   time.Duration
	stall    time.Duration // of the latest checkpoint
	unstored []write       // oldest first
	delayed  bool          // by a fault, since the last event
	// since is the last time at which something excused the wait.
	since time.Time
}

// followSaving wants each write stored within save_within, or as soon after as its stalls allow.
// That bounds what the death of a sandbox may take.
func (s *session) followSaving(e Event) {
	v := &s.saving
	// A new generation has only what was stored.
	v.unstored = slices.DeleteFunc(v.unstored, func(w write) bool { return w.last < s.owner.Generation })
	if v.delayed {
		v.since = e.At
	}
	v.delayed = s.faults.now >= delays
	if len(v.unstored) > 0 {
		oldest := v.unstored[0]
		waited := min(e.At.Sub(oldest.at), e.At.Sub(v.since))
		if limit := max(v.within, stallShare*v.stall) + Slack; waited > limit {
			s.report(StoredLate, "had not stored %s after %s with nothing in the way; its last stall was %s",
				oldest.name, waited.Round(time.Second), v.stall)
			v.unstored = nil
		}
	}
	switch e.Kind {
	case Stood:
		// The back-off of the last one is over, and what this one holds has only its upload to wait for.
		if e.Duration < v.stall {
			v.since = e.At
		}
		v.stall = e.Duration
	case Stored:
		v.unstored = slices.DeleteFunc(v.unstored, func(w write) bool { return w.at.Before(e.Record.StoredAt) })
	}
}
