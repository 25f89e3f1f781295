package chaos

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

// Breach names a promise that was broken.
type Breach string

// The breaches.
const (
	PauseLost   Breach = "pause lost"
	WriteLost   Breach = "write lost"
	StoredLate  Breach = "stored late"
	Interrupted Breach = "interrupted"
	LiveTwice   Breach = "live twice"
	WrongBytes  Breach = "wrong bytes"
	LeftBehind  Breach = "left behind"
	NoProgress  Breach = "no progress"
)

// Finding is one breach, with what shows it.
type Finding struct {
	Breach          Breach
	Session, Detail string
}

func (f Finding) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s: %s %s", f.Breach, f.Session, f.Detail))
}

// Check returns all that is wrong in the history of a storm.
func Check(history []Event) (findings []Finding) {
	joined := Sessions(history)
	for _, first := range joined {
		s := newSession(first)
		for _, e := range history {
			if e.Session == s.id || e.Session == "" {
				s.see(e)
			}
		}
		s.checkRecords()
		s.checkGenerations()
		s.checkContents()
		findings = append(findings, s.findings...)
	}
	return slices.Concat(findings, checkMachines(len(joined), history), checkProgress(joined, history))
}

// Sessions returns the [Joined] event of each session.
func Sessions(history []Event) (joined []Event) {
	for _, e := range history {
		if e.Kind == Joined {
			joined = append(joined, e)
		}
	}
	return joined
}

// session is what the history has shown of one session so far.
type session struct {
	id       string
	sandbox  bool
	findings []Finding

	streams map[streamKey]*stream
	typed   map[string]bool // whether a later generation had an owner by then
	last    Event           // the latest that was typed

	records []Record
	owner   Record // the latest that has an owner
	pauses  []Event

	faults     faults
	writes     writes
	connection connection
	saving     saving
}

func newSession(joined Event) *session {
	return &session{
		id: joined.Session, sandbox: joined.Sandbox,
		streams: map[streamKey]*stream{}, typed: map[string]bool{},
		faults: faults{lease: joined.Lease, harm: map[int]harm{}},
		writes: writes{promised: map[fact]bool{}, kept: map[fact]bool{}},
		saving: saving{within: joined.Duration},
	}
}

func (s *session) report(breach Breach, format string, args ...any) {
	s.findings = append(s.findings, Finding{breach, s.id, fmt.Sprintf(format, args...)})
}

func (s *session) see(e Event) {
	switch e.Kind {
	case Typed:
		s.typed[e.Text], s.last = s.owner.Generation > e.Generation, e
	case Heard:
		s.hear(e)
	case Gap:
		s.skip(e)
	case Dropped:
		s.report(WrongBytes, "lost its socket with no notice of a crash: %s", e.Text)
	case Drained:
		s.drain(e)
	case Paused:
		s.pauses = append(s.pauses, e)
	case Stored:
		s.records = append(s.records, e.Record)
		if e.Record.Owner != "" && e.Record.Revision > s.owner.Revision {
			s.owner = e.Record
		}
	}
	s.followFaults(e)
	s.followWrites(e)
	s.followConnection(e)
	s.followSaving(e)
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
