package chaos

import (
	"maps"
	"slices"
	"time"
)

// fact is a line of the ledger, or a file.
type fact struct {
	name string
	file bool
}

// write is a synced line or an upload, acknowledged at that time by one of the generations from first to last.
type write struct {
	fact
	at          time.Time
	first, last int
}

// writes is what one session has acknowledged, and what it has to show for that.
type writes struct {
	all      []write
	asked    int           // how many came before the latest request to pause
	promised map[fact]bool // by a pause, for ever
	found    map[fact]bool // nil until the session has been read
	kept     map[fact]bool // in its kept snapshots
	tried    bool          // to read it
}

func (s *session) acknowledge(w write) {
	s.writes.all = append(s.writes.all, w)
	s.saving.unstored = append(s.saving.unstored, w)
}

func (s *session) followWrites(e Event) {
	w := &s.writes
	switch e.Kind {
	case Wrote:
		s.acknowledge(write{fact{e.Text, true}, e.At, e.Generation, s.owner.Generation})
	case Pausing:
		w.asked = len(w.all)
	case Paused:
		for _, earlier := range w.all[:w.asked] {
			if earlier.first == e.Generation {
				w.promised[earlier.fact] = true
			}
		}
	case Kept:
		maps.Copy(w.kept, s.readContents(e, "a kept snapshot"))
	case Found:
		w.tried, w.found = true, s.readContents(e, "the session")
	case Unreadable:
		w.tried = true
		s.report(PauseLost, "cannot be read after %d acknowledged pauses: %s", len(s.pauses), e.Text)
	}
}

func (s *session) readContents(e Event, of string) map[fact]bool {
	facts := map[fact]bool{}
	ledger := &stream{name: "the ledger of " + of}
	for _, line := range s.read(ledger, e.Text) {
		s.checkTyped(ledger, line)
		facts[fact{name: line}] = true
	}
	for _, name := range slices.Sorted(maps.Keys(e.Files)) {
		facts[fact{name, true}] = true
		if e.Files[name] != name {
			s.report(WrongBytes, "has %q in the file %s of %s", e.Files[name], name, of)
		}
	}
	return facts
}

// checkContents wants every write that was acknowledged. It needs the records in order.
func (s *session) checkContents() {
	if !s.writes.tried {
		s.report(NoProgress, "was not read after the storm")
	}
	if s.writes.found == nil {
		return
	}
	var paused, lost []write
	for _, w := range s.writes.all {
		switch {
		case s.writes.found[w.fact]:
		case s.writes.promised[w.fact]:
			paused = append(paused, w)
		case !s.mayLack(w):
			lost = append(lost, w)
		}
	}
	if paused != nil {
		s.report(PauseLost, "lacks %d lines and files that a pause had stored, of which the first is %s",
			len(paused), paused[0].name)
	}
	for generation := range s.owner.Generation + 1 {
		some := slices.DeleteFunc(slices.Clone(lost), func(w write) bool { return w.last != generation })
		if len(some) > 0 {
			s.report(WriteLost, "lacks %d synced lines and uploads of generation %d, from %s to %s",
				len(some), generation, some[0].name, some[len(some)-1].name)
		}
	}
}

// mayLack excuses a write that came after its generation was last stored, and was then destroyed, or is in a kept
// snapshot since another host went on without it.
func (s *session) mayLack(w write) bool {
	for generation := w.first; generation <= w.last; generation++ {
		if w.at.Before(s.storedAt(generation)) {
			continue
		}
		harm := s.faults.harm[generation]
		if harm == destroys || harm == strands && s.movedAfter(generation) && s.writes.kept[w.fact] {
			return true
		}
	}
	return false
}

// storedAt returns the session's stored_at at the end of a generation.
func (s *session) storedAt(generation int) (at time.Time) {
	for _, r := range s.records {
		if r.Generation <= generation && r.StoredAt.After(at) {
			at = r.StoredAt
		}
	}
	return at
}

// movedAfter reports whether the next generation began on another host than this one ended on.
func (s *session) movedAfter(generation int) bool {
	var host string
	for _, r := range s.records {
		switch {
		case r.Owner == "":
		case r.Generation <= generation:
			host = r.Host
		default:
			return r.Host != host
		}
	}
	return false
}
