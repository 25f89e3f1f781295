//go:build linux

package session

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/process"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func TestWhatHoldsASession(t *testing.T) {
	const minute, never = time.Minute, 1000 * time.Hour
	command := &process.Running{Key: 1, ID: "p"}
	terminal := &process.Running{Key: 1, ID: "p", Terminal: true}
	background := &process.Running{Key: 1, ID: "p", Background: true}

	for name, c := range map[string]struct {
		idle, job        time.Duration
		usedAgo, busyAgo time.Duration
		process          *process.Running
		inForeground     bool
		requests         int
		want             string
	}{
		"nothing":             {idle: minute, usedAgo: minute, busyAgo: never},
		"no idle timeout":     {usedAgo: never, busyAgo: never, want: "no_idle_timeout"},
		"recent use":          {idle: minute, usedAgo: 59 * time.Second, busyAgo: never, want: "activity+1s"},
		"a recently busy CPU": {idle: minute, usedAgo: never, busyAgo: 10 * time.Second, want: "cpu+50s"},
		"a request under way": {idle: minute, usedAgo: never, busyAgo: never, requests: 1, want: "request"},
		"a quiet command": {
			idle: minute, job: minute, usedAgo: never, busyAgo: never, process: command, want: "command(p)",
		},
		"a background command": {
			idle: minute, usedAgo: never, busyAgo: never, process: background, inForeground: true,
		},
		"a shell at its prompt": {
			idle: minute, job: 15 * minute, usedAgo: 2 * minute, busyAgo: never, process: terminal,
		},
		"a quiet job": {
			idle: minute, job: 15 * minute, usedAgo: 2 * minute, busyAgo: never, process: terminal, inForeground: true,
			want: "job(p)+13m0s",
		},
		"a job that has worked": {
			idle: minute, job: 15 * minute, usedAgo: never, busyAgo: 5 * minute, process: terminal, inForeground: true,
			want: "job(p)+10m0s",
		},
		"a job quiet for too long": {
			idle: minute, job: 15 * minute, usedAgo: 15 * minute, busyAgo: never, process: terminal, inForeground: true,
		},
		"no job timeout": {
			idle: minute, usedAgo: never, busyAgo: never, process: terminal, inForeground: true, want: "job(p)",
		},
		"several": {idle: minute, process: command, want: "command(p) cpu+1m0s activity+1m0s"},
	} {
		rule := idleRule{
			idleTimeout: c.idle, jobTimeout: c.job, requests: c.requests,
			lastUse: noon.Add(-c.usedAgo), lastBusy: noon.Add(-c.busyAgo),
		}
		if c.process != nil {
			rule.processes = []process.Running{*c.process}
		}
		if c.inForeground {
			rule.foreground = []guest.Key{c.process.Key}
		}
		var holds []string
		for _, hold := range rule.holds(noon) {
			text := hold.Kind
			if hold.Process != "" {
				text += "(" + hold.Process + ")"
			}
			if !hold.Until.IsZero() {
				text += fmt.Sprint("+", hold.Until.Sub(noon))
			}
			holds = append(holds, text)
		}
		if got := strings.Join(holds, " "); got != c.want {
			t.Errorf("%s: held by %q, want %q", name, got, c.want)
		}
	}
}

func TestBusyIsAShareOfTheWindow(t *testing.T) {
	for name, c := range map[string]struct {
		millisEachSecond []int
		wantLastBusy     int // in seconds, or -1 for never
	}{
		"quiet":                  {[]int{10, 10, 10, 10, 10, 10}, -1},
		"what it used before":    {[]int{90_000, 0, 0}, -1},
		"a tick now and then":    {[]int{0, 150, 0, 0, 0, 0, 150, 0}, -1},
		"steady work":            {[]int{0, 60, 60, 60, 60, 60, 60}, 6},
		"a burst, and then rest": {[]int{0, 900, 0, 0, 0, 0, 0, 0}, 4},
	} {
		var a activity
		var status guest.Status
		for second, millis := range c.millisEachSecond {
			status.CPU += time.Duration(millis) * time.Millisecond
			a.observe(noon.Add(time.Duration(second)*time.Second), status, 4*time.Second, 0.05)
		}
		got := -1
		if !a.lastBusy.IsZero() {
			got = int(a.lastBusy.Sub(noon).Seconds())
		}
		if got != c.wantLastBusy {
			t.Errorf("%s: last busy at second %d, want %d", name, got, c.wantLastBusy)
		}
	}
}

func TestTheEndOfAJobCountsAsUse(t *testing.T) {
	var a activity
	for second, jobs := range [][]guest.Key{{1}, {1}, nil, nil} {
		a.observe(noon.Add(time.Duration(second)*time.Second), guest.Status{Jobs: jobs}, time.Second, 0.05)
	}
	if want := noon.Add(2 * time.Second); !a.lastUse.Equal(want) {
		t.Errorf("last used at %s, want %s", a.lastUse, want)
	}
}

func TestIdleIsJudgedAsOfTheGuestsLastReport(t *testing.T) {
	rule := idleRule{idleTimeout: time.Minute, lastUse: noon}
	if rule.idle() {
		t.Error("idle before any report")
	}
	for _, after := range []time.Duration{59 * time.Second, time.Minute} {
		rule.reported = noon.Add(after)
		if got := rule.idle(); got != (after == time.Minute) {
			t.Errorf("with a report %s after its last use, idle is %t", after, got)
		}
	}
}
