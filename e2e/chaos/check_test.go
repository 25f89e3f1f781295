package chaos

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// labelled is an event that a case can name.
type labelled struct {
	label string
	Event
}

func heard(process string, generation int, offset int64, text string) Event {
	return Event{Kind: Heard, Process: process, Generation: generation, Offset: offset, Text: text}
}

func typed(generation, number int) Event {
	return Event{Kind: Typed, Generation: generation, Text: Line(generation, number)}
}

func stored(revision int64, generation int, state protocol.State, owner string) Event {
	return Event{Kind: Stored, Record: Record{
		Revision: revision, Generation: generation, State: state, Owner: owner, Host: owner,
	}}
}

// saved is a record of a state that was taken at that second.
func saved(second int64, record Event) Event {
	record.Record.StoredAt = time.Unix(second, 0)
	return record
}

func carried(number int) Event { return Event{Kind: Carried, Text: Line(0, number)} }

// judge gives the events to one session. Those that have no time get that of the event before.
func judge(history []Event) []Finding {
	history = slices.Clone(history)
	at := time.Unix(0, 0)
	for i := range history {
		e := &history[i]
		if e.Session == "" && e.Kind != Struck && e.Kind != Healed {
			e.Session = "s"
		}
		if e.At.IsZero() {
			e.At = at
		}
		at = e.At
	}
	return Check(history)
}

func wantOnly(t *testing.T, findings []Finding, want Breach) {
	t.Helper()
	other := func(f Finding) bool { return f.Breach != want }
	if want != "" && len(findings) == 0 || slices.ContainsFunc(findings, other) {
		t.Errorf("got %q, want only %q", findings, want)
	}
}

func found(ledger string, files ...string) Event {
	e := Event{Kind: Found, Text: strings.ReplaceAll(ledger, " ", "\n") + "\n", Files: map[string]string{}}
	for _, name := range files {
		e.Files[name] = name
	}
	return e
}

// sound is a session that is paused, works on, loses its host's disk, and so loses g1n2 and f2 with notice.
var sound = []labelled{
	{"", Event{Kind: Joined}},
	{"", stored(1, 1, protocol.StateRunning, "a")},
	{"", typed(1, 1)},
	{"", heard(Echo, 1, 0, "g1n1\n")},
	{"", Event{Kind: Wrote, Generation: 1, Text: "f1"}},
	{"", Event{Kind: Pausing}},
	{"first record of a pause", saved(2, stored(2, 1, protocol.StatePaused, ""))},
	{"", stored(3, 1, protocol.StateRunning, "a")},
	{"", Event{Kind: Dialing, At: time.Unix(3, 0)}},
	{"", typed(1, 2)},
	{"", heard(Echo, 1, 5, "g1n2\n")}, // before the answer to the pause, but after the request
	{"", Event{Kind: Paused, Generation: 1, StoredAt: time.Unix(2, 0)}},
	{"", Event{Kind: Wrote, Generation: 1, Text: "f2"}},
	{"", Event{Kind: Struck, Fault: LoseHost, Host: "a"}},
	{"", stored(5, 2, protocol.StateRunning, "b")},
	{"seizure", stored(4, 1, protocol.StateCrashed, "")},
	{"", typed(1, 3)},
	{"notice", Event{Kind: Told, Generation: 1}},
	{"healing", Event{Kind: Healed, Fault: LoseHost}},
	{"", carried(1)},
	{"connection", carried(2)},
	{"count", heard(Counter, 2, 0, "g0n1\ng0")},
	{"more count", heard(Counter, 2, 7, "n2\ng0n3\n")},
	{"", typed(2, 1)},
	{"", typed(2, 2)},
	{"echo", heard(Echo, 2, 0, "g1n1\ng2n1\ng2n2\n")},
	{"file", Event{Kind: Wrote, Generation: 2, Text: "f3"}},
	{"", Event{Kind: Pausing}},
	{"", saved(6, stored(6, 2, protocol.StatePaused, ""))},
	{"last pause", Event{Kind: Paused, Generation: 2, StoredAt: time.Unix(6, 0)}},
	{"drain", Event{Kind: Drained, Generation: 2, Offset: 15}},
	{"sweep", Event{Kind: Swept}},
	{"contents", found("g1n1 g2n1 g2n2", "f1", "f3")},
	{"census", Event{Kind: Counted, Count: 1}},
}

func TestCheck(t *testing.T) {
	gap := func(missed int64) Event {
		return Event{Kind: Gap, Process: Counter, Generation: 2, Offset: 8, Count: missed}
	}
	torn := found("g1n1 g2n1 g2n2", "f1", "f3")
	torn.Files["f3"] = "f"
	for _, c := range []struct {
		name, replace string
		with          []Event
		want          Breach
	}{
		{"a crash with notice", "nothing", nil, ""},
		{"a crash that kept more than it had to", "contents", []Event{
			found("g1n1 g1n2 g2n1 g2n2", "f1", "f2", "f3"),
		}, ""},
		{"a gap with notice", "more count", []Event{gap(1), heard(Counter, 2, 8, "2\ng0n3\n")}, ""},

		{"a stored line is gone", "contents", []Event{found("g2n1 g2n2", "f1", "f3")}, PauseLost},
		{"a stored file is gone", "contents", []Event{found("g1n1 g2n1 g2n2", "f3")}, PauseLost},
		{"the last pause is gone", "contents", []Event{found("g1n1", "f1")}, PauseLost},
		{"the snapshot is damaged", "contents", []Event{{Kind: Unreadable}}, PauseLost},
		{"a pause has no record", "first record of a pause", []Event{
			stored(2, 1, protocol.StateCrashed, ""),
		}, PauseLost},

		{"a late write is accepted", "notice", []Event{stored(4, 1, protocol.StatePaused, "")}, LiveTwice},
		{"a host takes what another has", "seizure", nil, LiveTwice},
		{"a replaced machine answers", "notice", []Event{heard(Echo, 1, 10, "g1n3\n")}, LiveTwice},
		{"a VMM too many", "census", []Event{{Kind: Counted, Count: 2}}, LiveTwice},

		{"output at a wrong offset", "count", []Event{
			heard(Counter, 2, 0, "g0n1\n"), heard(Counter, 2, 3, "g0"),
		}, WrongBytes},
		{"output is repeated", "more count", []Event{heard(Counter, 2, 7, "n2\ng0n2\n")}, WrongBytes},
		{"output is skipped", "more count", []Event{heard(Counter, 2, 7, "n3\ng0n4\n")}, WrongBytes},
		{"output is garbled", "more count", []Event{heard(Counter, 2, 7, "n2x\ng0n3")}, WrongBytes},
		{"the end of output is missing", "more count", nil, WrongBytes},
		{"a gap is understated", "more count", []Event{gap(0), heard(Counter, 2, 8, "2\ng0n3\n")}, WrongBytes},
		{"input is repeated", "echo", []Event{heard(Echo, 2, 0, "g1n1\ng2n1\ng2n1\ng2n2\n")}, WrongBytes},
		{"input is skipped", "echo", []Event{heard(Echo, 2, 0, "g1n1\ng2n2\n")}, WrongBytes},
		{"the end of input is missing", "echo", []Event{heard(Echo, 2, 0, "g1n1\ng2n1\n")}, WrongBytes},
		{"input from nowhere", "contents", []Event{found("g1n1 g2n1 g2n2 g2n3", "f1", "f3")}, WrongBytes},
		{"a connection skips a line", "connection", []Event{carried(3)}, WrongBytes},
		{"a file is torn", "contents", []Event{torn}, WrongBytes},
		{"a socket ends with no notice", "notice", []Event{{Kind: Dropped}}, WrongBytes},

		{"a folder stays", "sweep", []Event{{Kind: Swept, Left: []string{"machine-1"}}}, LeftBehind},

		{"no file after a fault", "file", nil, NoProgress},
		{"no connection after a fault", "connection", nil, NoProgress},
		{"no pause after a fault", "last pause", nil, NoProgress},
		{"the work came only after the next fault", "healing", []Event{
			{Kind: Healed, Fault: LoseHost}, {Kind: Struck}, {Kind: Healed},
		}, NoProgress},
		{"no fault", "healing", nil, NoProgress},
		{"nobody read the session", "contents", nil, NoProgress},
		{"nobody swept", "sweep", nil, NoProgress},
	} {
		t.Run(c.name, func(t *testing.T) {
			var history []Event
			for _, e := range sound {
				if e.label == c.replace {
					history = append(history, c.with...)
				} else {
					history = append(history, e.Event)
				}
			}
			wantOnly(t, judge(history), c.want)
		})
	}
}
