//go:build linux

package session

import (
	"cmp"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
	"github.com/berth-sh/berth/vmhost/internal/checkpoint"
	"github.com/berth-sh/berth/vmhost/internal/egress"
	"github.com/berth-sh/berth/vmhost/internal/leftover"
	"github.com/berth-sh/berth/vmhost/internal/network"
	"github.com/berth-sh/berth/vmhost/internal/offer"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/process"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/secrets"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// rescueFolder, under a record's prefix, has the bases that were booted from the session's files.
const rescueFolder = "rescue/"

// start is one attempt to give a session a machine, for a create or a wake. It ends with finish or with undo.
type start struct {
	s          *Session
	awake      *awake // as far as it has been made
	startup    protocol.Startup
	began, lap time.Time
}

func newStart(s *Session) *start {
	now := time.Now()
	a := &awake{s: s, releaseRoom: func() {}, endTurn: func() {}, polling: make(chan struct{}, 1)}
	return &start{s: s, awake: a, began: now, lap: now}
}

// step notes how long the step that has just ended took.
func (st *start) step(name string) {
	took := time.Since(st.lap).Round(time.Microsecond)
	st.startup.Steps = append(st.startup.Steps, protocol.Step{Name: name, Seconds: took.Seconds()})
	st.lap = time.Now()
}

// claim takes the session's lease.
func (st *start) claim(as shown) error {
	s, h := st.s, st.s.host
	if h.Draining() {
		return cluster.ErrMoved
	}
	claimed, err := h.Leases.Claim(h.Context, s.Tenant, s.ID, func() { stream.Signal(s.news) })
	if err != nil {
		return err
	}
	s.mu.Change(func() {
		s.lease = claimed
		s.enter(starting, as)
	})
	return nil
}

func bytesBrought(r record.Record) int64 {
	return min(r.Seen.Usage.DiskUsedBytes, int64(r.Limits.DiskMiB)<<20)
}

// occupy takes room for the machine.
func (st *start) occupy(r record.Record) error {
	h := st.s.host
	if err := h.Disk.Admit(r.Tenant, bytesBrought(r), st.s.record.ID != ""); err != nil {
		return err
	}
	release, err := h.Admission.Occupy(h.Context, r)
	if err == nil {
		st.awake.releaseRoom = sync.OnceFunc(release)
	}
	return err
}

// own makes a record name this host as the one that runs the session.
func (st *start) own(r *record.Record, reason protocol.Reason, detail string) {
	r.Own(st.s.host.ID, st.s.host.Name, st.s.record.Epoch+1)
	r.Reason, r.Detail = reason, detail
}

// rescue gives the record a base of its own and of its size, booted from the newest files that it names.
func (st *start) rescue(r *record.Record) error {
	h := st.s.host
	rt, err := h.Runtimes.ForRescue(h.Context, r.Origin)
	if err != nil {
		return err
	}
	from := r.AsSnapshot()
	from.Origin.Shape = policy.Shape(r.Limits)
	changes, err := st.s.checkpoints.Manifest(h.Context, cmp.Or(from.Files, from.Machine))
	if err != nil {
		return err
	}
	r.Origin, err = h.Templates.Rescue(h.Context, rt, r.Tenant, r.Prefix()+rescueFolder, from.Origin, changes)
	if err != nil {
		return err
	}
	r.DropFiles()
	r.Machine, r.MachineOutput, r.BootsNext = "", "", false
	r.StoredAt = time.Now().UTC()
	st.startup.Source = "boot"
	return nil
}

// getMachine gets a frozen machine for the record r, which names this host and is yet to be written.
func (st *start) getMachine(r record.Record) (err error) {
	s, h, a := st.s, st.s.host, st.awake
	if a.vault, err = s.checkpoints.Vault(h.Context); err != nil {
		return err
	}
	// The authority is the tenant's, so that its forks and snapshots trust it too.
	if a.authority, err = egress.NewAuthority(a.vault.Derive("authority")); err != nil {
		return err
	}
	if _, err := h.Runtimes.Loading(h.Context, r.Origin); err != nil {
		return err
	}
	changes, err := s.checkpoints.Manifest(h.Context, r.Machine)
	if err != nil {
		return err
	}
	endTurn, err := h.Starts.Take(h.Context)
	if err != nil {
		return err
	}
	a.endTurn = endTurn

	s.marker = r.Marker()
	var marking errgroup.Group
	marking.Go(func() error { return h.Records.Mark(h.Context, r.Marker()) })
	var source string
	a.machine, source, err = h.Pool.Get(h.Context, r, changes, func() { st.step("fetch") })
	st.startup.Source = cmp.Or(st.startup.Source, source)
	st.step("machine")
	markErr := marking.Wait()
	if err != nil {
		return err
	}
	if markErr != nil {
		return markErr
	}
	a.folder, err = leftover.Draft(a.machine.Dir, r)
	return err
}

// startServices readies a list, which is not yet in use, for a machine that does not go on from the session's last.
func (st *start) startServices(list *process.List, r record.Record) {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	list.StartServices()
	if command := st.awake.machine.StartCommand(); command != "" && r.Machine == "" {
		st.s.Processes.AddTemplateStart(list, command, r.Limits)
	}
}

// undo gives back all that the attempt has taken.
func (st *start) undo() {
	if st.awake.machine != nil {
		st.awake.machine.Discard(st.s.log)
	}
	st.awake.endTurn()
	st.awake.releaseRoom()
	if st.s.phase == starting {
		st.s.release(status{phase: asleep, shown: st.s.shown})
	}
}

// finish lets the guest run, now that the record names this host.
func (st *start) finish(operation string, set secrets.Set) error {
	s, h, a := st.s, st.s.host, st.awake
	st.step("record")
	s.lease.Recorded()
	s.retry = backoff{}
	a.fence = &fence{Instance: a.machine.Instance, lease: s.lease, timeout: h.HangTimeout, log: s.log}
	a.disk = h.Disk.Watch(s.Tenant, bytesBrought(s.record), a.diskUse, a.diskChanged)
	a.since = time.Now()
	a.activity.lastUse = a.since
	a.schedule = checkpoint.Schedule{Last: a.since}
	a.usage.Seen = s.record.Seen
	a.secrets = secrets.NewLive(set, s.Audit.SetMasks)
	options := network.EgressOptions{Dialer: h.Egress, Packages: h.Packages, Authority: a.authority, Audit: s.Audit}
	a.egress = network.OpenEgress(options, s.record, network.Rules(s.record, set, h.Policies.Of(s.Tenant).MaxNetwork))
	s.mu.Lock()
	a.secrets.KeepOnly(s.Processes.Keys())
	s.awake = a
	s.enter(running, s.shown)
	s.mu.Unlock()

	if err := a.folder.Confirm(); err != nil {
		s.crash(err)
	}
	s.repair()
	a.endTurn()
	st.step("agent")
	s.mu.Change(func() {
		a.usage.Startup = st.startup
		if s.phase != stopped {
			s.shown = shown{}
		}
	})
	if s.phase != running {
		return s.unavailable()
	}
	chosenNow := operation == "create" || st.startup.Source == "boot"
	if chosenNow && s.record.Origin.Platform.Accelerator == runtime.Emulated {
		s.log.Warn(offer.EmulationWarning)
	}
	took := time.Since(st.began)
	telemetry.Observe(operation, took)
	s.log.Info("session running", "by", operation, "source", st.startup.Source, "took", took.Round(time.Millisecond))
	return nil
}
