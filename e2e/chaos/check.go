package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

// Breach names a promise that was broken.
type Breach string

// The breaches.
const (
	PauseLost  Breach = "pause lost"
	LiveTwice  Breach = "live twice"
	WrongBytes Breach = "wrong bytes"
	LeftBehind Breach = "left behind"
	NoProgress Breach = "no progress"
)

// Finding is one breach, with what shows it.
type Finding struct {
	Breach          Breach
	Session, Detail string
}

func (f Finding) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s: %s %s", f.Breach, f.Session, f.Detail))
}

// Check returns all that is wrong in the history of a storm over the sessions.
func Check(sessions []string, history []Event) (findings []Finding) {
	for _, id := range sessions {
		s := &session{id: id, streams: map[streamKey]*stream{}, typed: map[string]bool{}, promised: map[fact]bool{}}
		for _, e := range history {
			if e.Session == id {
				s.see(e)
			}
		}
		s.checkRecords()
		if !s.ended {
			s.report(NoProgress, "was not read after the storm")
		}
		findings = append(findings, s.findings...)
	}
	return slices.Concat(findings, checkMachines(len(sessions), history), checkProgress(sessions, history))
}

// fact is a line of the ledger, or a file.
type fact struct {
	name string
	file bool
}

// confirmation is a fact that a client has seen to hold in a generation.
type confirmation struct {
	fact
	generation int
}

// session is what the history has shown of one session so far.
type session struct {
	id       string
	findings []Finding

	streams map[streamKey]*stream
	typed   map[string]bool // whether a later generation had an owner by then
	last    Event           // the latest that was typed

	confirmed []confirmation
	asked     int           // how many of those came before the latest request to pause
	promised  map[fact]bool // by a pause, for ever
	pauses    []Event
	records   []Record
	owned     int // the latest generation that has had an owner
	ended     bool
}

func (s *session) report(breach Breach, format string, args ...any) {
	s.findings = append(s.findings, Finding{breach, s.id, fmt.Sprintf(format, args...)})
}

func (s *session) see(e Event) {
	switch e.Kind {
	case Typed:
		s.typed[e.Text], s.last = s.owned > e.Generation, e
	case Heard:
		s.hear(e)
	case Gap:
		s.skip(e)
	case Dropped:
		s.report(WrongBytes, "lost its socket with no notice of a crash: %s", e.Text)
	case Drained:
		s.drain(e)
	case Wrote:
		s.confirmed = append(s.confirmed, confirmation{fact{e.Text, true}, e.Generation})
	case Pausing:
		s.asked = len(s.confirmed)
	case Paused:
		s.pauses = append(s.pauses, e)
		for _, c := range s.confirmed[:s.asked] {
			if c.generation == e.Generation {
				s.promised[c.fact] = true
			}
		}
	case Stored:
		if s.records = append(s.records, e.Record); e.Record.Owner != "" {
			s.owned = max(s.owned, e.Record.Generation)
		}
	case Found:
		s.ended = true
		s.checkContents(e)
	case Unreadable:
		s.ended = true
		s.report(PauseLost, "cannot be read after %d acknowledged pauses: %s", len(s.pauses), e.Text)
	}
}

// checkContents wants all that was confirmed before an acknowledged pause of the same generation.
func (s *session) checkContents(e Event) {
	missing := maps.Clone(s.promised)
	ledger := &stream{name: "the ledger"}
	for _, line := range s.read(ledger, e.Text) {
		s.checkTyped(ledger, line)
		delete(missing, fact{line, false})
	}
	for _, name := range slices.Sorted(maps.Keys(e.Files)) {
		if delete(missing, fact{name, true}); e.Files[name] != name {
			s.report(WrongBytes, "has %q in the file %s", e.Files[name], name)
		}
	}
	if first := slices.IndexFunc(s.confirmed, func(c confirmation) bool { return missing[c.fact] }); first >= 0 {
		s.report(PauseLost, "lacks %d lines and files that a pause had stored, of which the first is %s",
			len(missing), s.confirmed[first].name)
	}
}

// checkRecords wants one chain of records, in which every acknowledged pause appears.
func (s *session) checkRecords() {
	slices.SortStableFunc(s.records, func(a, b Record) int { return int(a.Revision - b.Revision) })
	for i := 1; i < len(s.records); i++ {
		switch a, b := s.records[i-1], s.records[i]; {
		case a.Revision == b.Revision:
			s.report(LiveTwice, "was stored twice at revision %d: as %s (%s) and as %s (%s)",
				a.Revision, a.State, a.Reason, b.State, b.Reason)
		case a.Owner != "" && b.Owner != "" && a.Owner != b.Owner:
			s.report(LiveTwice, "went to %s at revision %d, while %s had it", b.Host, b.Revision, a.Host)
		}
	}
	for _, pause := range s.pauses {
		if !slices.ContainsFunc(s.records, func(r Record) bool {
			return r.State == protocol.StatePaused && r.Generation == pause.Generation &&
				r.StoredAt.Equal(pause.StoredAt)
		}) {
			s.report(PauseLost, "was said to be stored at %s, and no record says so", pause.StoredAt)
		}
	}
}

func checkMachines(sessions int, history []Event) (findings []Finding) {
	var counted, swept bool
	for _, e := range history {
		counted, swept = counted || e.Kind == Counted, swept || e.Kind == Swept
		if e.Kind == Counted && e.Count > int64(sessions) {
			findings = append(findings,
				Finding{Breach: LiveTwice, Detail: fmt.Sprintf("%d sessions have %d VMMs", sessions, e.Count)})
		}
		for _, left := range e.Left {
			findings = append(findings, Finding{Breach: LeftBehind, Detail: left})
		}
	}
	if !counted || !swept {
		findings = append(findings,
			Finding{Breach: NoProgress, Detail: "the machines were not counted and swept after the storm"})
	}
	return findings
}
