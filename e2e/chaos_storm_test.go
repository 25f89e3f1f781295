package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/berth-sh/berth/e2e/chaos"
	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// chaosStorm is faults striking a cluster while its workers work.
type chaosStorm struct {
	*chaosCluster
	t       *testing.T
	workers []*chaosWorker
}

// storm runs the plan, then one last fault, and returns what the checker finds.
func (c *chaosCluster) storm(t *testing.T, seed uint64, sessions int, plan []chaos.Step) []chaos.Finding {
	c.runHosts(t, len(c.hosts), chaosLease())
	s, began := &chaosStorm{chaosCluster: c, t: t}, len(c.history.since(0))
	var ids []string
	for i := range sessions {
		var request protocol.CreateRequest
		if i%2 == 1 {
			request.OnCrash, request.CheckpointInterval = protocol.OnCrashRestore, Duration(c.size.awake)
		}
		w := c.newWorker(t, request, rand.New(rand.NewPCG(seed, uint64(1+i))))
		s.workers, ids = append(s.workers, w), append(ids, w.id)
	}

	working := s.awaitWork(began)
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
	s.each(func(w *chaosWorker, ctx context.Context) {
		chaosAwait(func() bool { return c.Client.DeleteSession(ctx, w.id) == nil })
	})
	s.sweep(ids)

	history := c.history.since(began)
	s.logFigures(history)
	return chaos.Check(ids, history)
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
func (s *chaosStorm) awaitWork(since int) bool {
	return chaosAwait(func() bool {
		return !slices.ContainsFunc(s.workers, func(w *chaosWorker) bool {
			return chaos.Lacks(w.id, s.history.since(since)) != nil
		})
	})
}

// strike notes the start of faults. What it returns notes their end, and waits for work.
func (s *chaosStorm) strike(faults string) (healed func() bool) {
	s.t.Logf("%s %s", time.Now().Format(time.TimeOnly), faults)
	s.history.note(chaos.Event{Kind: chaos.Struck, Text: faults})
	return func() bool { return s.awaitWork(s.history.note(chaos.Event{Kind: chaos.Healed, Text: faults})) }
}

func (s *chaosStorm) run(step chaos.Step) bool {
	// The calm ends with a pause, so this lets the sessions gain something to lose.
	time.Sleep(time.Duration(step.Victim) * time.Millisecond % s.size.awake)
	victim := s.hostOf(s.workers[step.Victim%len(s.workers)])
	healed := s.strike(fmt.Sprintf("%q, aimed at host %s", step.Faults, victim.name))
	var cures []func()
	for _, fault := range step.Faults {
		cures = append(cures, s.inflict(fault, step, victim))
	}
	time.Sleep(time.Duration(step.Leases * float64(chaosLease())))
	for _, cure := range cures {
		cure()
	}
	return healed()
}

// hostOf waits until the worker's session is awake.
func (s *chaosStorm) hostOf(w *chaosWorker) *chaosHost {
	var at int
	Eventually(s.t, "a session is awake", func() bool {
		records := s.history.records(w.id)
		at = slices.IndexFunc(s.hosts[:], func(h *chaosHost) bool {
			return h.name == records[len(records)-1].Record.Host
		})
		return at >= 0
	})
	return s.hosts[at]
}

func (s *chaosStorm) inflict(fault chaos.Fault, step chaos.Step, h *chaosHost) (cure func()) {
	t, gateway := s.t, &s.gateways[step.Victim%len(s.gateways)]
	switch fault {
	case chaos.SlowBucket:
		return s.harmBucket(chaosSlowly)
	case chaos.FailBucket:
		return s.harmBucket(chaosFailing)
	case chaos.RestartRedis:
		s.Redis.Stop()
		return s.Redis.Start
	case chaos.WipeRedis:
		s.Redis.Flush()
		return s.Redis.Flush
	case chaos.KillGateway:
		gateway.address.Store(nil)
		gateway.Kill()
		return func() { s.startGateways(t) }
	case chaos.StopGateway:
		gateway.address.Store(nil)
		stopped := s.terminate(gateway.Daemon)
		return func() {
			stopped()
			s.startGateways(t)
		}
	case chaos.KillHost:
		s.killHost(h)
		return func() {
			if !step.Hasty {
				s.awaitReplaced(h)
			}
			s.startHost(t, h)
		}
	case chaos.StopHost:
		stopped := s.terminate(h.Daemon)
		return func() {
			stopped()
			s.startHost(t, h)
		}
	case chaos.FreezeHost:
		thaw := s.freeze(h)
		return func() {
			defer thaw()
			s.awaitReplaced(h)
		}
	case chaos.CutOffHost:
		h.redis.cut.Store(true)
		return func() {
			defer h.redis.cut.Store(false)
			s.awaitReplaced(h)
		}
	}
	t.Fatalf("the storm cannot %s", fault)
	return nil
}

func (s *chaosStorm) harmBucket(fault Interceptor) (cure func()) {
	before := s.bucket.harmed.Load()
	s.bucket.fault.Store(&fault)
	return func() {
		defer s.bucket.fault.Store(nil)
		Eventually(s.t, "a request has met the bucket's fault", func() bool { return s.bucket.harmed.Load() > before })
	}
}

// terminate sends SIGTERM. What it returns waits for a clean exit.
func (s *chaosStorm) terminate(d *Daemon) (stopped func()) {
	Must(s.t, d.Cmd.Process.Signal(syscall.SIGTERM))
	return func() {
		select {
		case <-d.Ended:
		case <-time.After(2 * Patience):
			s.t.Fatalf("berth %s did not stop", d.Cmd.Args[1])
		}
		if !d.Cmd.ProcessState.Success() {
			s.t.Errorf("berth %s stopped with %s", d.Cmd.Args[1], d.Cmd.ProcessState)
		}
	}
}

// freeze stops a host together with its VMMs, as when the computer under them stalls.
func (s *chaosStorm) freeze(h *chaosHost) (thaw func()) {
	Must(s.t, h.Cmd.Process.Signal(syscall.SIGSTOP))
	var vmms []int // whose pids stay theirs while their parents cannot reap them
	for _, machine := range h.Machines() {
		_ = syscall.Kill(machine, syscall.SIGSTOP)
		vmms = append(vmms, processesOf(machine)...)
	}
	signal := func(signal syscall.Signal) {
		for _, pid := range vmms {
			_ = syscall.Kill(pid, signal)
		}
	}
	signal(syscall.SIGSTOP)
	return func() {
		signal(syscall.SIGCONT)
		Must(s.t, h.Cmd.Process.Signal(syscall.SIGCONT))
	}
}

// awaitReplaced waits until every session that the host had has run on another,
// and for a few more lines of input, which the old copy must not take.
func (s *chaosStorm) awaitReplaced(h *chaosHost) {
	for _, w := range s.workers {
		Eventually(s.t, w.id+" has left host "+h.name, func() bool {
			owned := slices.DeleteFunc(s.history.records(w.id), func(e chaos.Event) bool {
				return e.Record.Owner == ""
			})
			return owned[len(owned)-1].Record.Host != h.name
		})
	}
	time.Sleep(3 * chaosBeat)
}

// killInMidPause kills a host whose record of a pause is on its way to the bucket, and lets the
// session go on elsewhere. That record arrives only at land, and then nothing but the fence stops it.
func (s *chaosStorm) killInMidPause() (land func()) {
	late := &chaosLateWrite{session: s.workers[0].id, release: make(chan struct{}), landed: make(chan struct{})}
	release := sync.OnceFunc(func() { close(late.release) })
	s.t.Cleanup(release)
	healed := s.strike("kill a host in mid-pause, and deliver its record late")
	s.bucket.late.Store(late)
	Eventually(s.t, "a pause writes its record", func() bool { return late.from.Load() != nil })
	s.killHost(late.from.Load())
	s.bucket.late.Store(nil)
	s.startHost(s.t, late.from.Load())
	healed()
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
			left = append(left, s.bucket.keys(s.t, prefix+"machine/")...)
		}
		return left == nil
	})
	s.history.note(chaos.Event{Kind: chaos.Swept, Left: left})
}

func (s *chaosStorm) logFigures(history []chaos.Event) {
	counts, heard := map[chaos.Kind]int{}, 0
	for _, e := range history {
		if counts[e.Kind]++; e.Kind == chaos.Heard {
			heard += len(e.Text)
		}
	}
	s.t.Logf(
		"%d sessions, %d strikes: %d lines typed, %d bytes heard, %d files written, %d pauses acknowledged, "+
			"%d records stored, %d crashes told, %d gaps",
		len(s.workers), counts[chaos.Struck], counts[chaos.Typed], heard, counts[chaos.Wrote], counts[chaos.Paused],
		counts[chaos.Stored], counts[chaos.Told], counts[chaos.Gap])
}
