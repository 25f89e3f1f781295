package chaos

import (
	"fmt"
	"slices"
	"strings"
)

// Lacks returns the kinds of work that the session which joined has not done within the events.
// A pause counts as one only after a fault of the cluster, and never for a steady session.
func Lacks(joined Event, events []Event, clusterWasStruck bool) (work []string) {
	var counted, wrote, asked, paused bool
	var carried int
	var echoed strings.Builder
	typed := map[string]bool{}
	for _, e := range events {
		switch {
		case e.Session != joined.Session:
		case e.Kind == Typed:
			typed[e.Text] = true
		case e.Kind == Heard && e.Process == Echo:
			echoed.WriteString(e.Text)
		case e.Kind == Carried:
			carried++
		default:
			counted, wrote = counted || e.Kind == Heard, wrote || e.Kind == Wrote
			asked, paused = asked || e.Kind == Pausing, paused || asked && e.Kind == Paused
		}
	}
	answered := slices.ContainsFunc(strings.Fields(echoed.String()), func(line string) bool { return typed[line] })
	for name, done := range map[string]bool{
		"output": counted, "input": answered, "file": wrote, "connection": carried >= RoundTrips,
		"pause": paused || joined.Steady || !clusterWasStruck,
	} {
		if !done {
			work = append(work, name)
		}
	}
	slices.Sort(work)
	return work
}

// checkProgress wants every kind of work from every session, in each calm that follows faults.
func checkProgress(sessions, history []Event) (findings []Finding) {
	var active, calms int
	var faults []Fault
	var clusterWasStruck bool
	for i, e := range history {
		if e.Kind == Struck {
			active++
			faults = append(faults, e.Fault)
			clusterWasStruck = clusterWasStruck || e.Session == ""
		}
		if e.Kind != Healed {
			continue
		}
		active--
		if active > 0 {
			continue
		}
		calms++
		calm := history[i:]
		if next := slices.IndexFunc(calm, func(e Event) bool { return e.Kind == Struck }); next >= 0 {
			calm = calm[:next]
		}
		for _, joined := range sessions {
			if work := Lacks(joined, calm, clusterWasStruck); work != nil {
				detail := fmt.Sprintf("had no %s after %q", strings.Join(work, ", "), faults)
				findings = append(findings, Finding{NoProgress, joined.Session, detail})
			}
		}
		faults, clusterWasStruck = nil, false
	}
	if calms == 0 || len(sessions) == 0 {
		findings = append(findings, Finding{Breach: NoProgress, Detail: "no session came through a fault"})
	}
	return findings
}
