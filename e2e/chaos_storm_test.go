package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth-sh/berth/e2e/chaos"
	. "github.com/berth-sh/berth/e2e/harness"
)

// chaosStorm is faults striking a cluster while its workers work.
type chaosStorm struct {
	*chaosCluster
	t       *testing.T
	workers []*chaosWorker
}

// storm runs the plan on new sessions, then one last fault, and returns the history of that.
func (c *chaosCluster) storm(t *testing.T, seed uint64, sessions int, plan []chaos.Step) []chaos.Event {
	c.settings = []string{
		"BERTH_SAVE_WITHIN=" + chaosSaveWithin.String(), "BERTH_DRAIN_TIMEOUT=" + c.drainTimeout().String(),
		"BERTH_DISK_RESERVE_MIB=256", "BERTH_LOG_LEVEL=debug", "BERTH_LOG_FORMAT=json",
	}
	c.runHosts(t, len(c.hosts), c.size.lease)
	s, began := &chaosStorm{chaosCluster: c, t: t}, len(c.history.since(0))
	var ids []string
	for place := range sessions {
		w := c.newWorker(t, place, rand.New(rand.NewPCG(seed, uint64(1+place))))
		s.workers, ids = append(s.workers, w), append(ids, w.id)
	}

	working := s.awaitWork(began, true)
	for _, step := range plan {
		working = working && s.run(step)
	}
	land := func() {}
	if working {
		land = s.killInMidPause()
	}
	s.each((*chaosWorker).rest)
	s.sweep(nil)
	land()
	s.each((*chaosWorker).inspect)
	c.history.note(chaos.Event{Kind: chaos.Counted, Count: int64(len(c.vmms()))})
	s.each(func(w *chaosWorker, _ context.Context) {
		for _, name := range w.keptSnapshots() {
			w.inspectKept(Bounded(t), name)
		}
	})
	s.each(func(w *chaosWorker, ctx context.Context) {
		chaosAwait(func() bool { return c.Client.DeleteSession(ctx, w.id) == nil })
	})
	s.sweep(ids)

	s.noteStalls(ids)
	history := slices.Clone(c.history.since(began))
	slices.SortStableFunc(history, func(a, b chaos.Event) int { return a.At.Compare(b.At) })
	return history
}

// drainTimeout is enough for a healthy bucket, and is what a host that is stopped in an outage takes to give up.
func (c *chaosCluster) drainTimeout() time.Duration {
	if Driver() == EmulatedQEMU {
		return Patience / 6
	}
	return Patience / 18
}

func (s *chaosStorm) each(do func(*chaosWorker, context.Context)) {
	ctx := Bounded(s.t)
	var group sync.WaitGroup
	for _, w := range s.workers {
		group.Go(func() { do(w, ctx) })
	}
	group.Wait()
}

// awaitWork reports whether every session has done every kind of work since that place in the history.
func (s *chaosStorm) awaitWork(since int, withPause bool) bool {
	for _, w := range s.workers {
		w.hurried.Store(withPause)
	}
	return chaosAwait(func() bool {
		return !slices.ContainsFunc(s.workers, func(w *chaosWorker) bool {
			return chaos.Lacks(w.joined, s.history.since(since), withPause) != nil
		})
	})
}

// strike notes the start of a fault. What it returns notes its end, and gives the place of that in the history.
func (s *chaosStorm) strike(e chaos.Event) (healed func() int) {
	e.Kind = chaos.Struck
	s.history.note(e)
	return func() int {
		e.Kind = chaos.Healed
		return s.history.note(e)
	}
}

// run reports whether the sessions came through the step.
func (s *chaosStorm) run(step chaos.Step) bool {
	// A calm may end with a pause, so this lets the sessions gain something to lose.
	time.Sleep(time.Duration(step.Victim) * time.Millisecond % (3 * chaosBeat))
	host := s.hostOf(s.workers[step.Victim%len(s.workers)])
	s.t.Logf("%s host %s: %q %q", time.Now().Format("15:04:05.0"), host.name, step.Faults, step.Sessions)
	if slices.Contains(step.Faults, chaos.LoseHost) {
		// The files that an earlier fault left there are not this one's to lose.
		Eventually(s.t, "the host has stored what was left", func() bool {
			return len(host.machineFolders()) <= len(host.Machines())
		})
	}

	var cures []func() int
	for _, fault := range step.Faults {
		cures = append(cures, s.strikeCluster(fault, step, host))
	}
	for place, fault := range step.Sessions {
		if fault != "" {
			cures = append(cures, s.strikeSession(fault, s.workers[place]))
		}
	}
	time.Sleep(time.Duration(step.Leases * float64(s.size.lease)))
	var calm int
	for _, cure := range cures {
		calm = cure()
	}
	return s.awaitWork(calm, step.Faults != nil)
}

// hostOf waits until the worker's session is awake.
func (s *chaosStorm) hostOf(w *chaosWorker) *chaosHost {
	var at int
	Eventually(s.t, "a session is awake", func() bool {
		name := s.history.latest(w.id).Host
		at = slices.IndexFunc(s.hosts[:], func(h *chaosHost) bool { return h.name == name })
		return at >= 0
	})
	return s.hosts[at]
}

// killInMidPause kills a host whose record of a pause is on its way to the bucket, and lets the
// session go on. That record arrives only at land, and then nothing but the fence stops it.
func (s *chaosStorm) killInMidPause() (land func()) {
	late := &chaosLateWrite{session: s.workers[0].id, release: make(chan struct{}), landed: make(chan struct{})}
	release := sync.OnceFunc(func() { close(late.release) })
	s.t.Cleanup(release)
	s.bucket.late.Store(late)
	s.workers[0].hurried.Store(true)
	Eventually(s.t, "a pause writes its record", func() bool { return late.from.Load() != nil })
	host := late.from.Load()
	s.t.Logf("%s host %s: %q", time.Now().Format("15:04:05.0"), host.name, chaos.KillHostInPause)
	healed := s.strike(chaos.Event{Fault: chaos.KillHostInPause, Host: host.name})
	s.killHost(host)
	s.bucket.late.Store(nil)
	s.startHost(s.t, host)
	s.awaitWork(healed(), true)
	return func() {
		release()
		<-late.landed
	}
}

// sweep notes what stays on the hosts while no session is awake, and in the bucket of those that are deleted.
func (s *chaosStorm) sweep(deleted []string) {
	var left []string
	chaosAwait(func() bool {
		if deleted == nil {
			// A request that its worker gave up on may still have woken a session after its last pause.
			s.each(func(w *chaosWorker, ctx context.Context) { _, _ = s.Client.PauseSession(ctx, w.id) })
		}
		left = s.machineFolders()
		for _, pid := range s.vmms() {
			left = append(left, fmt.Sprint("the VMM ", pid))
		}
		for _, id := range deleted {
			prefix := "tenants/default/sessions/" + id + "/"
			keys := s.bucket.keys(s.t, prefix)
			if !slices.Contains(keys, prefix+"record") {
				s.t.Fatalf("the bucket lists %v, and no record", keys)
			}
			if !s.history.latest(id).Shared {
				left = append(left, s.bucket.keys(s.t, prefix+"machine/")...)
			}
		}
		return left == nil
	})
	s.history.note(chaos.Event{Kind: chaos.Swept, Left: left})
}

// noteStalls adds, out of order, what the hosts have logged of the sessions' checkpoints.
func (s *chaosStorm) noteStalls(ids []string) {
	for _, d := range s.runs {
		for line := range strings.Lines(d.Log.String()) {
			if !strings.Contains(line, `"msg":"checkpoint taken"`) {
				continue
			}
			var taken struct {
				Time    time.Time
				Session string
				Stall   time.Duration
			}
			Must(s.t, json.Unmarshal([]byte(line), &taken))
			if slices.Contains(ids, taken.Session) {
				s.history.note(
					chaos.Event{At: taken.Time, Kind: chaos.Stood, Session: taken.Session, Duration: taken.Stall})
			}
		}
	}
}
