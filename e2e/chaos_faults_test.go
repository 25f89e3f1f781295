package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/e2e/chaos"
	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// strikeCluster starts a fault. Its cure returns the place of its end in the history.
func (s *chaosStorm) strikeCluster(fault chaos.Fault, step chaos.Step, h *chaosHost) (cure func() int) {
	var healed func() int
	var end func()
	switch {
	case slices.Contains(chaos.HostFaults, fault):
		healed = s.strike(chaos.Event{Fault: fault, Host: h.name})
		end = s.harmHost(fault, step, h)
	case slices.Contains(chaos.GatewayFaults, fault):
		gateway := &s.gateways[step.Victim%len(s.gateways)]
		healed = s.strike(chaos.Event{Fault: fault, Gateway: gateway.name})
		end = s.harmGateway(fault, gateway)
	default:
		healed = s.strike(chaos.Event{Fault: fault})
		end = s.harmStore(fault, step)
	}
	return func() int {
		end()
		return healed()
	}
}

func (s *chaosStorm) harmStore(fault chaos.Fault, step chaos.Step) (cure func()) {
	switch fault {
	case chaos.SlowBucket:
		return s.harmBucket(chaosSlowly(s.size.lease * 2 / 3))
	case chaos.FailBucket:
		return s.harmBucket(chaosFailing)
	case chaos.StallBucket:
		return s.stallBucket(step)
	case chaos.RestartRedis:
		s.Redis.Stop()
		return s.Redis.Start
	case chaos.WipeRedis:
		s.Redis.Flush()
		return s.Redis.Flush
	}
	s.t.Fatalf("the storm cannot %s", fault)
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

// stallBucket catches the step's snapshots in mid-upload, and lasts until their guests have had time to answer.
func (s *chaosStorm) stallBucket(step chaos.Step) (cure func()) {
	stall := &chaosStall{over: make(chan struct{})}
	var caught []*chaosWorker
	for place, fault := range step.Sessions {
		if fault == chaos.Snapshot {
			caught = append(caught, s.workers[place])
			stall.awaited = append(stall.awaited, s.workers[place].id)
		}
	}
	release := sync.OnceFunc(func() { close(stall.over) })
	s.t.Cleanup(release)
	heal := s.harmBucket(stall.hold)
	return func() {
		defer release()
		defer heal()
		Eventually(s.t, "the snapshots wait for the bucket", stall.begun)
		for _, w := range caught {
			held := s.history.note(chaos.Event{Kind: chaos.Held, Session: w.id})
			for deadline := time.Now().Add(Patience / 10); time.Now().Before(deadline); time.Sleep(chaosBeat) {
				if !slices.Contains(chaos.Lacks(w.joined, s.history.since(held), false), "connection") {
					break
				}
			}
		}
	}
}

func (s *chaosStorm) harmGateway(fault chaos.Fault, gateway *chaosGateway) (cure func()) {
	gateway.address.Store(nil)
	if fault == chaos.KillGateway {
		gateway.Kill()
		return func() { s.startGateways(s.t) }
	}
	stopped := s.terminate(gateway.Daemon, true)
	return func() {
		stopped()
		s.startGateways(s.t)
	}
}

func (s *chaosStorm) harmHost(fault chaos.Fault, step chaos.Step, h *chaosHost) (cure func()) {
	t := s.t
	switch fault {
	case chaos.KillHost:
		s.killHost(h)
		return func() { s.startHost(t, h) }
	case chaos.KillHostForLong:
		s.killHost(h)
		return func() {
			s.awaitReplaced(h)
			s.startHost(t, h)
		}
	case chaos.LoseHost:
		machines := h.Machines()
		s.killHost(h)
		return func() {
			Eventually(t, "the machines have ended", func() bool { return !slices.ContainsFunc(machines, Alive) })
			Must(t, os.RemoveAll(filepath.Join(h.data, "vmhost")))
			s.startHost(t, h)
		}
	case chaos.StopHost:
		bucketIsWell := !slices.Contains(chaos.BucketFaults, step.Faults[0])
		stopped := s.terminate(h.Daemon, bucketIsWell)
		return func() {
			stopped()
			s.startHost(t, h)
		}
	case chaos.StopHostInOutage:
		h.outage.Store(true)
		stopped := s.terminate(h.Daemon, false)
		return func() {
			// Once it has given up, it would only wait to store its audit events.
			Eventually(t, "the host has given up", func() bool {
				return !Alive(h.Cmd.Process.Pid) || strings.Contains(h.Log.String(), "files wait for the next start")
			})
			h.outage.Store(false)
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
	case chaos.FillDisk:
		return s.fillDisk(h)
	}
	t.Fatalf("the storm cannot %s", fault)
	return nil
}

// fillDisk leaves no byte free, until the host has said so.
func (s *chaosStorm) fillDisk(h *chaosHost) (cure func()) {
	h.disk.Fill(s.t)
	return func() {
		defer h.disk.Free(s.t)
		Eventually(s.t, "host "+h.name+" is listed with a full disk", func() bool {
			h.disk.Fill(s.t)
			listed, _ := s.directory.Hosts(s.t.Context())
			for _, host := range listed {
				if host.Name == h.name && host.DiskFull {
					return true
				}
			}
			return false
		})
	}
}

// terminate sends SIGTERM. What it returns waits for the exit.
func (s *chaosStorm) terminate(d *Daemon, mustSucceed bool) (stopped func()) {
	Must(s.t, d.Cmd.Process.Signal(syscall.SIGTERM))
	return func() {
		select {
		case <-d.Ended:
		case <-time.After(2 * Patience):
			s.t.Fatalf("berth %s did not stop", d.Verb)
		}
		if mustSucceed && !d.Cmd.ProcessState.Success() {
			s.t.Errorf("berth %s stopped with %s", d.Verb, d.Cmd.ProcessState)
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
		Eventually(s.t, w.id+" has left host "+h.name, func() bool { return s.history.lastOwned(w.id).Host != h.name })
	}
	time.Sleep(3 * chaosBeat)
}

// strikeSession starts a fault beside others. Its cure returns the place of its end in the history.
func (s *chaosStorm) strikeSession(fault chaos.Fault, w *chaosWorker) (cure func() int) {
	ctx := Bounded(s.t)
	healed := s.strike(chaos.Event{Fault: fault, Session: w.id})
	var striking errgroup.Group
	striking.Go(func() error { return s.harmSession(ctx, fault, w) })
	return func() int {
		if err := striking.Wait(); err != nil {
			s.t.Errorf("%s, %s: %v", fault, w.id, err)
		}
		return healed()
	}
}

// harmSession returns once the fault has had its effect.
func (s *chaosStorm) harmSession(ctx context.Context, fault chaos.Fault, w *chaosWorker) error {
	before := s.history.lastOwned(w.id)
	var err error
	switch fault {
	case chaos.Fork:
		fork, err := s.Client.Fork(ctx, w.id, protocol.ForkRequest{})
		if err != nil {
			return err
		}
		return s.Client.DeleteSession(ctx, fork.ID)
	case chaos.Snapshot:
		snapshot, err := s.Client.CreateSnapshot(ctx, w.id, "")
		if err != nil {
			return err
		}
		return s.Client.DeleteSnapshot(ctx, snapshot.Name)
	case chaos.Checkpoint:
		// The checker says whether that took too long.
		chaosAwait(func() bool { return s.history.latest(w.id).StoredAt.After(before.StoredAt) })
		return nil
	case chaos.KillGuest:
		err = s.killGuest(w, before.Generation)
	case chaos.PanicGuest:
		err = w.endFromWithin(ctx, panicLinux)
	case chaos.Reboot:
		err = w.endFromWithin(ctx, "sudo reboot")
	case chaos.Restart:
		err = Failure(s.Client.RestartSession(ctx, w.id))
	}
	if err == nil && !chaosAwait(func() bool { return s.history.lastOwned(w.id).Generation > before.Generation }) {
		return errors.New("no new generation began")
	}
	return err
}

// endFromWithin lets the request be answered first, so that it is never sent again to the next generation.
func (w *chaosWorker) endFromWithin(ctx context.Context, command string) error {
	request := protocol.ProcessRequest{Command: "sleep 0.2; " + command, Background: true}
	return Failure(w.Client.StartProcess(ctx, w.id, request))
}

// killGuest kills the VMM or the sandbox of a generation. It tries again if a pause had already stored that.
func (s *chaosStorm) killGuest(w *chaosWorker, generation int) error {
	var killed int64 // the revision at the last try
	ended := chaosAwait(func() bool {
		record := s.history.latest(w.id)
		if record.Generation > generation || record.State == protocol.StateCrashed {
			return true
		}
		if record.Owner == "" || record.Revision == killed {
			return false
		}
		if guest := s.guestOf(record); guest != 0 && s.history.latest(w.id) == record {
			_ = syscall.Kill(guest, syscall.SIGKILL)
			killed = record.Revision
		}
		return false
	})
	if !ended {
		return fmt.Errorf("generation %d did not end", generation)
	}
	return nil
}

// guestOf returns the process in which a session's guest runs, or zero.
func (s *chaosStorm) guestOf(record chaos.Record) int {
	h := s.hosts[slices.IndexFunc(s.hosts[:], func(h *chaosHost) bool { return h.name == record.Host })]
	for _, machine := range h.Machines() {
		if !h.isMachineOf(machine, record.ID) {
			continue
		}
		if programOf(machine) != "berth-keeper" {
			return machine
		}
		for _, pid := range childrenOf(machine) {
			if programOf(pid) == "runsc-sandbox" {
				return pid
			}
		}
	}
	return 0
}

// isMachineOf reports whether a process uses a folder that names the session.
func (h *chaosHost) isMachineOf(machine int, id string) bool {
	uses := commandLineOf(machine)
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", machine))
	for _, link := range append(links, fmt.Sprintf("/proc/%d/cwd", machine)) {
		target, _ := os.Readlink(link)
		uses += " " + target
	}
	return slices.ContainsFunc(h.machineFolders(), func(folder string) bool {
		note, _ := os.ReadFile(filepath.Join(folder, "session.json"))
		return strings.Contains(uses, folder) && bytes.Contains(note, []byte(id))
	})
}
