//go:build linux

package session

import (
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/egress"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// activity is what has been seen of a running guest.
type activity struct {
	lastUse     time.Time // of input, a request, or the end of a command or job
	lastBusy    time.Time // of the guest's CPU
	lastTraffic time.Time // to or from its ports
	samples     []sample  // the latest last, spanning one window
	jobs        []guest.Key
}

type sample struct {
	at  time.Time
	cpu time.Duration
}

// observe takes in a report from the guest. It is busy if it used more than the
// share of one CPU over the window, so a job that ticks now and then is quiet.
func (a *activity) observe(now time.Time, status guest.Status, window time.Duration, share float64) {
	for len(a.samples) > 1 && now.Sub(a.samples[1].at) >= window {
		a.samples = a.samples[1:]
	}
	a.samples = append(a.samples, sample{now, status.CPU})
	first := a.samples[0]
	if float64(status.CPU-first.cpu) > share*float64(max(window, now.Sub(first.at))) {
		a.lastBusy = now
	}
	if len(a.jobs) > 0 && len(status.Jobs) == 0 {
		a.lastUse = now
	}
	a.jobs = status.Jobs[:min(len(status.Jobs), maxRunning)]
}

// busyShare is the share of a CPU above which a guest is working. Emulation makes everything cost more.
func busyShare(p runtime.Platform) float64 {
	if p.Accelerator == runtime.Emulated {
		return 0.25
	}
	return 0.05
}

// idleRule is everything that decides whether a session may sleep.
type idleRule struct {
	idleTimeout, jobTimeout time.Duration
	lastUse, lastBusy       time.Time
	requests, connections   int
	commands, jobs          []string
}

// holds returns what keeps the session awake. With none, it is idle.
func (r idleRule) holds(now time.Time) (holds []protocol.Hold) {
	if r.idleTimeout == 0 {
		return []protocol.Hold{{Kind: "no_idle_timeout"}}
	}
	add := func(kind, process string, until time.Time) {
		if until.IsZero() || until.After(now) {
			holds = append(holds, protocol.Hold{Kind: kind, Process: process, Until: until.UTC()})
		}
	}
	if r.requests > 0 {
		add("request", "", time.Time{})
	}
	for _, id := range r.commands {
		add("command", id, time.Time{})
	}
	var jobsEnd time.Time
	if r.jobTimeout > 0 {
		jobsEnd = latest(r.lastUse, r.lastBusy).Add(r.jobTimeout)
	}
	for _, id := range r.jobs {
		add("job", id, jobsEnd)
	}
	if r.connections > 0 {
		add("connection", "", jobsEnd)
	}
	add("cpu", "", r.lastBusy.Add(r.idleTimeout))
	add("activity", "", r.lastUse.Add(r.idleTimeout))
	return holds
}

func (s *Session) holds(now time.Time) []protocol.Hold {
	if s.table == nil {
		return nil
	}
	rule := idleRule{
		idleTimeout: s.record.IdleTimeout.Std(), jobTimeout: s.record.JobTimeout.Std(),
		lastUse: s.lastUse(), lastBusy: s.activity.lastBusy,
		requests: s.waiting + s.holding, connections: s.traffic().Open,
	}
	for _, p := range s.table.running() {
		switch {
		case p.record.Background:
		case !p.terminal:
			rule.commands = append(rule.commands, p.record.ID)
		case slices.Contains(s.activity.jobs, p.key):
			rule.jobs = append(rule.jobs, p.record.ID)
		}
	}
	return rule.holds(now)
}

// traffic needs the session's lock.
func (s *Session) traffic() egress.Traffic {
	if s.outside == nil {
		return egress.Traffic{}
	}
	return s.outside.door.Traffic()
}

// lastUse needs the session's lock.
func (s *Session) lastUse() time.Time {
	return latest(s.activity.lastUse, s.activity.lastTraffic, s.traffic().Last)
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// isIdle judges the session as of the guest's last report, which must be newer than its last use.
func (s *Session) isIdle() bool {
	samples := s.activity.samples
	return s.conn != nil && len(samples) > 0 && len(s.holds(samples[len(samples)-1].at)) == 0
}
