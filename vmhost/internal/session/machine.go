//go:build linux

package session

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// stopwatch times the steps of a machine's start.
type stopwatch struct {
	protocol.Startup
	began, lap time.Time
}

func newStopwatch() *stopwatch { return &stopwatch{began: time.Now(), lap: time.Now()} }

func (w *stopwatch) step(name string) {
	w.Steps = append(w.Steps, protocol.Step{Name: name, Seconds: time.Since(w.lap).Round(time.Microsecond).Seconds()})
	w.lap = time.Now()
}

// vm is a machine with what it was restored from and the folder that it has.
type vm struct {
	base    *template.Base
	machine runtime.Instance
	dir     string
}

// clone restores a frozen machine: a clone of the record's base, with changes unless they are nil. The caller discards it even on failure.
func (h *Host) clone(r record.Record, changes *snapshot.Manifest, watch *stopwatch) (v vm, err error) {
	if v.base, err = h.Templates.Open(h.ctx, h.Runtime, r.Tenant, r.Origin); err != nil {
		return vm{}, err
	}
	v.base.CPUPercent = r.Limits.CPUPercent
	if v.dir, err = os.MkdirTemp(h.Machines, "machine-"); err != nil {
		return v, err
	}
	mounts, err := h.Volumes.Drives(h.ctx, r.Tenant, r.Volumes, v.dir)
	if err != nil {
		return v, err
	}
	watch.step("fetch")
	if v.machine, err = v.base.Restore(h.ctx, v.dir, changes, mounts...); err != nil {
		return v, fmt.Errorf("restore the machine: %w", err)
	}
	return v, nil
}

// discard leaves nothing of the machine on this host.
func (v vm) discard(log *slog.Logger) {
	if v.machine != nil {
		if err := v.machine.Close(); err != nil {
			log.Error("cannot clear up after the machine", "error", err)
		}
	}
	if err := os.RemoveAll(v.dir); err != nil {
		log.Error("cannot remove the machine's folder", "error", err)
	}
	if v.base != nil && v.base.Release != nil {
		v.base.Release()
	}
}

// startMachine gives the session a frozen machine for the record r, which names this host and is yet to be written.
// The session occupies its room already.
func (s *Session) startMachine(r record.Record, watch *stopwatch) error {
	h := s.host
	if err := cmp.Or(s.trust(), r.Origin.LoadsOn(h.Runtime.Platform())); err != nil {
		return err
	}
	changes, err := s.manifest(r.Machine)
	if err == nil {
		s.endTurn, err = h.rush.starts.take(h.ctx)
	}
	if err != nil {
		return err
	}
	s.frozen, s.marker = true, r.Marker()
	defer h.pool.standBack()()
	var marking errgroup.Group
	marking.Go(func() error { return h.Records.Mark(h.ctx, r.Marker()) })
	source := "bucket"
	if changes == nil {
		source, s.vm = "pool", h.pool.take(r)
	}
	if s.machine == nil {
		if s.vm, err = h.clone(r, changes, watch); changes == nil {
			source = "restore"
		}
	}
	watch.Source = cmp.Or(watch.Source, source)
	watch.step("machine")
	if err = cmp.Or(err, marking.Wait()); err != nil {
		s.stopMachine()
	}
	return err
}

// begin lets the guest of a machine run, now that the record names this host.
func (s *Session) begin(operation string, p private, watch *stopwatch) error {
	watch.step("record")
	s.lease.owner.Store(true)
	s.failures, s.retryAt, s.shortLinks, s.checkpoints = 0, time.Time{}, 0, checkpoints{last: time.Now()}
	o := s.openOutside(s.record, p)
	s.mu.Lock()
	s.activity, s.pauseOwed, s.outside = activity{lastUse: time.Now()}, "", o
	s.setPrivate(p)
	s.forgetSecrets()
	s.mu.Unlock()
	s.repair()
	s.passTurn()
	watch.step("agent")
	s.change(func() {
		if o.seen.Startup = watch.Startup; s.unfinished == nil {
			s.passing = passing{}
		}
	})
	if s.machine == nil {
		return s.unavailable()
	}
	telemetry.Observe(operation, time.Since(watch.began))
	s.log.Info("session running", "by", operation, "source", watch.Source, "took", time.Since(watch.began).Round(time.Millisecond))
	return nil
}

// unavailable says why the guest cannot be reached.
func (s *Session) unavailable() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gone != nil {
		return s.gone
	}
	if err := s.ended(); err != nil {
		return err
	}
	return errLapsed
}

func (s *Session) freeze() error {
	s.disconnect()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.host.ctx), s.host.HangTimeout)
	defer cancel()
	if err := s.machine.Freeze(ctx); err != nil {
		return fmt.Errorf("freeze the machine: %w", err)
	}
	s.frozen = true
	return nil
}

// stopMachine leaves nothing of the machine on this host.
func (s *Session) stopMachine() {
	if s.vacate == nil {
		return
	}
	s.disconnect()
	s.discard(s.log)
	s.passTurn()
	s.vacate()
	s.vm, s.vacate = vm{}, nil
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outside != nil {
		s.unwritten, s.outside = new(s.seen()), nil
		for _, p := range s.table.running() {
			p.leaveTrace()
		}
	}
}

func (s *Session) passTurn() {
	if s.endTurn != nil {
		s.endTurn()
		s.endTurn = nil
	}
}

// writesVolume reports whether the session holds a volume.
func (s *Session) writesVolume() bool {
	return slices.ContainsFunc(s.record.Volumes, func(m stored.Mounted) bool { return !m.ReadOnly })
}
