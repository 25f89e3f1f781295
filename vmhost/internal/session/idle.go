//go:build linux

package session

import (
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/process"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// activity is what has been seen of a running guest.
type activity struct {
	lastUse  time.Time // of input, a request, or the end of a job
	lastBusy time.Time // of the guest's CPU
	samples  []sample  // the latest last, spanning one window
	jobs     []guest.Key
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
	a.jobs = status.Jobs[:min(len(status.Jobs), process.MaxRunning)]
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
	reported                time.Time // when the guest last did, or zero
	requests, connections   int
	processes               []process.Running
	// foreground is the terminals in which something other than a shell has the foreground.
	foreground []guest.Key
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
	for _, p := range r.processes {
		if p.Cell {
			add("cell", p.ID, time.Time{})
		} else if !p.Background && !p.Terminal {
			add("command", p.ID, time.Time{})
		}
	}
	var jobsEnd time.Time
	if r.jobTimeout > 0 {
		jobsEnd = latest(r.lastUse, r.lastBusy).Add(r.jobTimeout)
	}
	for _, p := range r.processes {
		if !p.Background && p.Terminal && slices.Contains(r.foreground, p.Key) {
			add("job", p.ID, jobsEnd)
		}
	}
	if r.connections > 0 {
		add("connection", "", jobsEnd)
	}
	add("cpu", "", r.lastBusy.Add(r.idleTimeout))
	add("activity", "", r.lastUse.Add(r.idleTimeout))
	return holds
}

// workedSince reports whether the guest may have done something after a time.
func (r idleRule) workedSince(at time.Time) bool {
	working := func(p process.Running) bool { return !p.Terminal || slices.Contains(r.foreground, p.Key) }
	return latest(r.lastUse, r.lastBusy).After(at) || slices.ContainsFunc(r.processes, working)
}

// idle judges the session as of the guest's last report, which must be newer than its last use.
func (r idleRule) idle() bool { return !r.reported.IsZero() && len(r.holds(r.reported)) == 0 }

// atWork reports whether the session would lose by sleeping until it is next used: whether
// more than recent use holds it awake. Until its guest has reported, that has to be assumed.
func (r idleRule) atWork(now time.Time) bool {
	working := func(hold protocol.Hold) bool { return hold.Kind != "activity" }
	return r.reported.IsZero() || slices.ContainsFunc(r.holds(now), working)
}

// idleRule needs the lock.
func (a *awake) idleRule() idleRule {
	s := a.s
	traffic := a.egress.Traffic()
	rule := idleRule{
		idleTimeout: s.record.IdleTimeout.Std(),
		jobTimeout:  s.record.JobTimeout.Std(),
		lastUse:     latest(a.activity.lastUse, s.Processes.LastEnd(), s.Ports.LastTraffic(), traffic.Last),
		lastBusy:    a.activity.lastBusy,
		requests:    s.demand.waiting + s.demand.holding,
		connections: traffic.Open + s.Ports.Jobs(),
		processes:   s.Processes.Running(),
		foreground:  a.activity.jobs,
	}
	if samples := a.activity.samples; len(samples) > 0 {
		rule.reported = samples[len(samples)-1].at
	}
	return rule
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
