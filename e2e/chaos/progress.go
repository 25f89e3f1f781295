package chaos

import (
	"slices"
	"strings"
)

// Lacks returns the kinds of work that a session has not done within the events.
func Lacks(session string, events []Event) (work []string) {
	var counted, wrote, asked, paused bool
	var echoed strings.Builder
	typed := map[string]bool{}
	for _, e := range events {
		switch {
		case e.Session != session:
		case e.Kind == Typed:
			typed[e.Text] = true
		case e.Kind == Heard && e.Process == Echo:
			echoed.WriteString(e.Text)
		default:
			counted, wrote = counted || e.Kind == Heard, wrote || e.Kind == Wrote
			asked, paused = asked || e.Kind == Pausing, paused || asked && e.Kind == Paused
		}
	}
	answered := slices.ContainsFunc(strings.Fields(echoed.String()), func(line string) bool { return typed[line] })
	for name, done := range map[string]bool{"output": counted, "input": answered, "file": wrote, "pause": paused} {
		if !done {
			work = append(work, name)
		}
	}
	slices.Sort(work)
	return work
}

// checkProgress wants every kind of work from every session, in each calm that follows a fault.
func checkProgress(sessions []string, history []Event) (findings []Finding) {
	calms := 0
	for i, e := range history {
		if e.Kind != Healed {
			continue
		}
		calms++
		calm := history[i:]
		if next := slices.IndexFunc(calm, func(e Event) bool { return e.Kind == Struck }); next >= 0 {
			calm = calm[:next]
		}
		for _, id := range sessions {
			if work := Lacks(id, calm); work != nil {
				findings = append(findings,
					Finding{NoProgress, id, "had no " + strings.Join(work, ", ") + " after " + e.Text})
			}
		}
	}
	if calms == 0 || len(sessions) == 0 {
		findings = append(findings, Finding{Breach: NoProgress, Detail: "no session came through a fault"})
	}
	return findings
}
