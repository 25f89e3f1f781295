//go:build linux

package session

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/admission"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/process"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/secrets"
	"github.com/berth-sh/berth/vmhost/internal/stored"
	"github.com/berth-sh/berth/vmhost/internal/volume"
)

// Draft is a session that is about to be made.
type Draft struct {
	Record  record.Record
	Secrets secrets.Set
	// Volumes are mounted on the authority of By.
	Volumes []protocol.Mount
	By      cluster.Principal
	// Runtime runs one that starts from a template.
	Runtime runtime.Runtime
	// From, unless nil, is what it starts from in place of a template. It was read at ReadAt.
	From   *record.Snapshot
	ReadAt time.Time
	// Boot leaves that snapshot's memory behind. Rescue, with it, starts no service.
	Boot, Rescue bool
}

// Boots reports whether a session from a snapshot has only its files.
func (d Draft) Boots() bool { return d.Boot || d.From.Files != "" }

// Digest identifies a request without holding anything of it.
func Digest(request any) string {
	plain, _ := json.Marshal(request) // it was decoded from JSON
	return fmt.Sprintf("%x", sha256.Sum256(plain))
}

// Create admits and starts the session that draft returns. Unless repeats is empty,
// the session may exist already, made by the request with that [Digest].
func (s *Session) Create(ctx context.Context, repeats string, draft func() (Draft, error)) error {
	h := s.host
	return s.do(ctx, func() error {
		if repeats != "" {
			if err := s.checkRepeated(repeats); !errors.Is(err, protocol.ErrSessionNotFound) {
				return err
			}
		}
		d, err := draft()
		if err != nil {
			return err
		}
		if err := h.Admission.Admit(h.Context, s.Tenant, d.Record.User(), s.ID); err != nil {
			return err
		}
		err = newStart(s).create(d)
		if s.record.ID == "" && !errors.Is(err, cluster.ErrMoved) {
			h.Admission.Withdraw(h.Context, s.Tenant, d.Record.User(), s.ID)
		}
		return err
	})
}

// CreateFork makes a session that has been admitted. It is left paused if it was asked to be, or cannot run here.
func (s *Session) CreateFork(ctx context.Context, d Draft, paused bool) (made bool, err error) {
	err = s.do(ctx, func() error {
		if s.record.ID != "" {
			return nil // a repeat of the call came first
		}
		made = true
		st := newStart(s)
		if !paused {
			err := st.create(d)
			if !admission.LacksRoom(err) && !errors.Is(err, protocol.ErrSnapshotMismatch) {
				return err
			}
		}
		first, err := st.firstRecord(d)
		if err != nil {
			return err
		}
		first.State, first.Reason = protocol.StatePaused, protocol.ReasonCreated
		return st.insert(d, &first, func() error { return s.host.remindOfRetention(first, first.StoredAt) })
	})
	return made && err == nil, err
}

// checkRepeated returns nil if the session exists and was made by the same request.
func (s *Session) checkRepeated(request string) error {
	endTurn, err := s.host.Lookups.Take(s.host.Context)
	if err != nil {
		return err
	}
	err = s.refresh()
	endTurn()
	if err != nil {
		return err
	}
	if s.record.State == protocol.StateTerminated {
		return protocol.ErrSessionDeleted.Errorf(
			"this Idempotency-Key made session %s, which has been deleted; use a new key", s.ID)
	}
	first, err := s.secretsOf(s.record)
	if err == nil && first.Request != request {
		return protocol.ErrConflict.Errorf("this Idempotency-Key made session %s from a different request", s.ID)
	}
	return err
}

// create makes a session that runs here. Its record is written last, so a failure leaves none.
func (st *start) create(d Draft) (err error) {
	s := st.s
	endSpan := s.Audit.Span(s.caller, "create")
	defer func() { endSpan(err) }()
	processes, err := st.prepare(d)
	if err != nil {
		st.undo()
		return err
	}
	s.mu.Change(func() { s.Processes.SetList(processes) })
	return st.finish("create", d.Secrets)
}

// prepare gives a new session a frozen machine and a record, and returns its processes.
func (st *start) prepare(d Draft) (processes *process.List, err error) {
	s, h := st.s, st.s.host
	first, err := st.firstRecord(d)
	if err != nil {
		return nil, err
	}
	// A shape that is new costs a boot, for which a full host has no room either.
	if err := st.occupy(first); err != nil {
		return nil, err
	}
	if d.From == nil {
		first.Origin, err = h.originOf(s.Tenant, d)
		first.Template, _, _ = strings.Cut(first.Template, ":")
	} else if d.Boots() {
		err = st.rescue(&first)
	}
	if err != nil {
		return nil, err
	}
	if err := st.claim(shown{}); err != nil {
		return nil, err
	}
	st.step("template")
	st.own(&first, protocol.ReasonCreated, "")
	chosen := time.Now()
	err = st.insert(d, &first, func() (err error) {
		if err := h.holdVolumes(d, &first); err != nil {
			return err
		}
		if processes, err = s.readProcesses(first.Output, first.Limits); err != nil {
			return err
		}
		if first.Machine == "" {
			processes.End(protocol.StatusLost)
		}
		if err := s.Processes.Reopen(h.Context, processes, first.Limits); err != nil {
			return err
		}
		if err := st.getMachine(first); err != nil {
			return err
		}
		if first.Machine == "" && !d.Rescue {
			st.startServices(processes, first)
		}
		first.CountAwakeLimit(time.Now())
		if d.From != nil || time.Since(chosen) < min(h.CopyTimeout, volume.ConfirmAfter) {
			return nil
		}
		return h.confirm(d, first)
	})
	return processes, err
}

// firstRecord returns the record of a draft, but for its state.
func (st *start) firstRecord(d Draft) (record.Record, error) {
	s := st.s
	first := d.Record
	first.Tenant, first.ID = s.Tenant, s.ID
	first.Generation, first.Mint = 1, 1
	first.PreviewOrigin = cluster.PreviewOriginFrom(s.caller)
	if from := d.From; from != nil {
		first.Template, first.Volumes = from.Template, from.Volumes
		first.GoBackTo(*from, first.CreatedAt)
		first.Generation = from.Generation + 1
		first.Shared, first.BootsNext = true, d.Boot
	}
	vault, err := s.checkpoints.Vault(s.host.Context)
	if err != nil {
		return first, err
	}
	d.Secrets.Seal(vault, &first)
	s.Audit.SetOwner(first.User())
	return first, nil
}

// insert lists a new session while prepare runs, and then writes its record.
func (st *start) insert(d Draft, first *record.Record, prepare func() error) error {
	s, h := st.s, st.s.host
	listed := *first
	var listing errgroup.Group
	listing.Go(func() error { return h.Records.Enlist(h.Context, listed) })
	listing.Go(func() error { return h.Records.Remind(h.Context, listed, listed.ExpiresAt) })
	err := prepare()
	if listErr := listing.Wait(); err == nil {
		err = listErr
	}
	if err == nil && d.From != nil {
		err = h.checkStillNamed(*d.From, d.ReadAt)
	}
	if err != nil {
		_ = h.Records.Unlist(h.Context, listed) // lists pass over entries with no record
		if len(d.Volumes) > 0 {
			_ = h.Volumes.Release(h.Context, s.Tenant, s.ID, first.Volumes) // a hold with no record lapses
		}
		return fmt.Errorf("create session %s: %w", s.ID, err)
	}
	written, err := h.Records.Swap(h.Context, *first)
	if errors.Is(err, bucket.ErrConflict) {
		return cluster.ErrMoved // another host made it first, under the same key
	}
	if err != nil {
		return fmt.Errorf("create session %s: %w", s.ID, err)
	}
	h.Admission.Count(h.Context, s.Tenant, written.User(), s.ID)
	s.publish(record.Record{}, written)
	s.Audit.Record(s.caller, protocol.AuditEvent{
		Kind: protocol.AuditCreated, State: written.State, Template: written.Template,
		Name: cmp.Or(written.Parent, written.Snapshot),
	})
	return nil
}

func (h *Host) originOf(tenant string, d Draft) (stored.Origin, error) {
	return h.Templates.Origin(h.Context, d.Runtime, tenant, d.Record.Template, policy.Shape(d.Record.Limits))
}

func (h *Host) holdVolumes(d Draft, first *record.Record) (err error) {
	if len(d.Volumes) == 0 {
		return nil
	}
	if first.Volumes, err = h.Volumes.Hold(h.Context, first.Tenant, first.ID, d.Volumes); err != nil {
		return err
	}
	// A name may have passed to another user's volume since the draft was checked.
	return h.Volumes.Authorize(h.Context, d.By, d.Volumes)
}

// confirm checks that a slow create's template and volumes are still what it chose.
// Until its record names them, nothing keeps them from collection, or a volume from another writer.
func (h *Host) confirm(d Draft, first record.Record) error {
	origin, err := h.originOf(first.Tenant, d)
	if err != nil {
		return err
	}
	if origin != first.Origin {
		return protocol.ErrConflict.Errorf(
			"template %s changed while the session was starting; create it again", first.Template)
	}
	return h.Volumes.Confirm(h.Context, first.Tenant, first.ID, first.Volumes)
}

// checkStillNamed comes just before a record is written that names what a slow copy read.
// Collection spares whatever is still named, so that is as good as having read it just now.
func (h *Host) checkStillNamed(from record.Snapshot, readAt time.Time) error {
	if time.Since(readAt) < h.CopyTimeout {
		return nil
	}
	var current record.Snapshot
	var err error
	if from.Name != "" {
		current, err = h.Records.Snapshot(h.Context, from.Tenant, from.Name)
	} else {
		var parent record.Record
		parent, err = h.Records.Get(h.Context, from.Tenant, from.Session)
		current = parent.AsSnapshot()
	}
	if err == nil && (current.Machine != from.Machine || current.Files != from.Files) {
		return protocol.ErrUnavailable.Errorf(
			"copying the session took so long that its data may have been collected; try again")
	}
	return err
}
