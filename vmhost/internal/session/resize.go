//go:build linux

package session

import (
	"slices"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

func (s *Session) applyLimits(request protocol.UpdateRequest, r *record.Record) error {
	if _, err := s.host.Policies.Of(s.Tenant).Limits(request.Limits); err != nil {
		return err
	}
	before := policy.Shape(r.Limits)
	r.Limits = policy.FillLimits(request.Limits, r.Limits)
	if err := policy.CheckResize(r.Origin.Shape, r.Limits, request.Restart || r.BootsNext); err != nil {
		return err
	}
	// So a size that did not boot can be taken back, and the session's memory is then still there.
	if size := policy.Shape(r.Limits); size != before {
		r.BootsNext = size != r.Origin.Shape
	}
	return s.host.CheckCaps(r.Origin, request.Limits)
}

// CheckCaps refuses limits that this host could not hold a stored machine to.
func (h *Host) CheckCaps(origin stored.Origin, asked protocol.Limits) error {
	if asked.CPUPercent == 0 {
		return nil
	}
	rt, err := h.Runtimes.ForRescue(h.Context, origin)
	if err != nil {
		return err
	}
	return policy.CheckConfinable(rt, asked)
}

// prepareRestart leaves the session asleep, unless the edit would be refused or there is no room to boot its outcome.
func (s *Session) prepareRestart(edit func(*record.Record) error) error {
	next := s.record
	if err := edit(&next); err != nil {
		return err
	}
	if s.phase != running {
		trial := newStart(s)
		defer trial.undo()
		return trial.occupy(next)
	}
	needed := next.Limits.MemoryMiB
	if needed > s.record.Limits.MemoryMiB+s.host.Admission.FreeMiB() && !s.host.otherHasRoom(next) {
		return protocol.ErrNoCapacity.Errorf("no host has %d MiB of memory free, so the session is as it was", needed)
	}
	return s.endIfRunning()
}

// otherHasRoom reports whether some other host says that it could boot the record's files.
func (h *Host) otherHasRoom(r record.Record) bool {
	suits := func(rt protocol.HostRuntime) bool { return rt.Isolation == r.Origin.Platform.Isolation() }
	hosts, _ := h.Directory.Hosts(h.Context) // or none does
	for _, other := range hosts {
		takes := other.ID != h.ID && !other.Draining && !other.DiskFull && other.FreeMiB >= r.Limits.MemoryMiB
		if takes && slices.ContainsFunc(other.Runtimes, suits) {
			return true
		}
	}
	return false
}
