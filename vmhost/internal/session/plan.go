//go:build linux

package session

import (
	"errors"
	"fmt"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// plan is how a sleeping session comes to run.
type plan struct {
	// next is the record that it will have here.
	next record.Record
	// boots is set if that has a new base. keepsLast is set if the stored state that it leaves is to be a snapshot.
	boots, keepsLast bool
}

// apply puts in the record what the plan changes, but for its owner.
func (p plan) apply(r *record.Record) {
	r.Generation, r.Restores = p.next.Generation, p.next.Restores
	r.Volumes = p.next.Volumes
	r.DropFiles()
	if p.keepsLast {
		r.KeptSnapshot = p.next.KeptSnapshot
	}
	if p.boots {
		r.Origin, r.StoredAt = p.next.Origin, p.next.StoredAt
		r.Machine, r.MachineOutput, r.BootsNext = "", "", false
		r.Shared = true
	}
}

const bootedDetail = "it was booted from its files, so those are back and its processes are not"

// plan chooses the state to go on from, and makes the base for it if that is files.
func (st *start) plan(want intent) (p plan, err error) {
	last := st.s.record
	p.next = last
	reason, detail := want.reason, ""
	newerFiles := last.Files != ""
	switch {
	case last.BootsNext && want.fromCheckpoint:
		return p, protocol.ErrConflict.Errorf("the session has been told to boot its files, and keeps no checkpoint")
	case want.boot || last.BootsNext || newerFiles && !want.fromCheckpoint:
		p.boots, detail = true, bootedDetail
		if last.AwaitsBoot() {
			reason = protocol.ReasonRestarted
		}
	case newerFiles && last.Origin.Base.Manifest == "":
		return p, protocol.ErrConflict.Errorf("the session has only files, and no checkpoint to go back to")
	default:
		p.next.GoBackToMachine()
		p.keepsLast = newerFiles
		var mismatch string
		if mismatch, err = st.whyBoot(want); err != nil {
			return p, err
		}
		if mismatch != "" {
			p.boots, p.keepsLast = true, true
			reason, detail = protocol.ReasonIncompatible, fmt.Sprintf("%s; %s", mismatch, bootedDetail)
		} else if newerFiles || last.State == protocol.StateCrashed {
			reason, detail = protocol.ReasonRestored, describeCheckpoint(last)
		}
	}
	if last.State == protocol.StateCrashed && !want.boot {
		if reason != protocol.ReasonIncompatible {
			reason = protocol.ReasonRestored
		}
		if want.reason != protocol.ReasonRequested {
			p.next.Restores = append(recentRestores(last), time.Now().UTC())
			detail = fmt.Sprintf("it crashed (%s) and was restored unasked; %s", last.Reason, detail)
		}
	}
	st.own(&p.next, reason, detail)
	if p.boots || reason == protocol.ReasonRestored {
		p.next.Generation++
	}
	if p.boots {
		err = st.rescue(&p.next)
	}
	return p, err
}

func describeCheckpoint(r record.Record) string {
	if r.StoredAt.IsZero() {
		return "it had never been stored, so it starts again from its template"
	}
	return fmt.Sprintf("it is back at the state stored %s ago", time.Since(r.StoredAt).Round(time.Second))
}

// whyBoot returns nothing if the session's memory is to be loaded. If that cannot be done here, it returns why the
// session has waited long enough for another host, or else a problem.
func (st *start) whyBoot(want intent) (why string, _ error) {
	h, r := st.s.host, st.s.record
	mayBoot := r.OnIncompatible != protocol.OnIncompatibleWait && !want.fromCheckpoint
	why = fmt.Sprintf("no host could load its memory, which %s stored", r.Origin.Platform)
	_, err := h.Runtimes.Loading(h.Context, r.Origin)
	switch {
	case err == nil && mayBoot && h.Patience.GaveUp(machineName(r)):
		return why, nil
	case !errors.Is(err, protocol.ErrSnapshotMismatch) || !mayBoot:
		return "", err
	}
	if _, bootErr := h.Runtimes.ForRescue(h.Context, r.Origin); bootErr != nil {
		return "", err
	}
	if left := h.Patience.Left(h.Context, r.Origin.Platform); left > 0 {
		return "", stillWaiting(err, left)
	}
	return why, nil
}

// explainRefusal starts the wait for another host if the runtime has refused memory of its own platform.
func (st *start) explainRefusal(p plan, err error) error {
	r := st.s.record
	if p.boots || !errors.Is(err, protocol.ErrSnapshotMismatch) || r.OnIncompatible == protocol.OnIncompatibleWait {
		return err
	}
	return stillWaiting(err, st.s.host.Patience.Refused(machineName(r)))
}

func machineName(r record.Record) string { return fmt.Sprintln(r.ID, r.Origin.Base.Digest, r.Machine) }

func stillWaiting(mismatch error, left time.Duration) error {
	return protocol.ErrSnapshotMismatch.Errorf(
		"%s; unless a host that can load it comes within %s, the next use boots its files, as a restart does now",
		protocol.AsProblem(mismatch).Detail, max(left, time.Second).Round(time.Second))
}

// keepStored makes a named snapshot of the newest stored state of a session that sleeps, and returns its name.
func (s *Session) keepStored() (string, error) {
	if err := s.share(); err != nil {
		return "", err
	}
	kept := s.record.AsSnapshot()
	var err error
	if kept.Name, err = s.keptName(kept.Origin.Base, kept.Machine, kept.Files); err != nil {
		return "", err
	}
	return kept.Name, s.keep(kept, s.record)
}
