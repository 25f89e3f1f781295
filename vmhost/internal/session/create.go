//go:build linux

package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/volume"
)

// Create returns a new session once it can run a command. With an idempotency
// key that the principal has used before, it returns that session as it is now.
func (h *Host) Create(ctx context.Context, p cluster.Principal, request protocol.CreateRequest, idempotencyKey string) (protocol.Session, error) {
	if err := request.Validate(); err != nil {
		return protocol.Session{}, err
	}
	id, err := h.idFor(ctx, p, idempotencyKey)
	if err != nil {
		return protocol.Session{}, err
	}
	s, err := h.acquire(sessionKey{p.Tenant, id})
	if err != nil {
		return protocol.Session{}, err
	}
	defer s.Close()
	err = s.do(ctx, func() error {
		if idempotencyKey != "" {
			if err := s.checkRepeated(digest(request)); !errors.Is(err, protocol.ErrSessionNotFound) {
				return err
			}
		}
		d, err := h.draft(p, request)
		if err != nil {
			return err
		}
		if err := h.admit(p.Tenant, p.Owner, s.id); err != nil {
			return err
		}
		if err = s.create(d); s.record.ID == "" && !errors.Is(err, cluster.ErrMoved) {
			h.dismiss(p.Tenant, p.Owner, s.id)
		}
		return err
	})
	return s.View(), err
}

// idFor returns the id of the session that a create makes, or that its idempotency key has made.
func (h *Host) idFor(ctx context.Context, p cluster.Principal, idempotencyKey string) (string, error) {
	id := record.NewID(p.Tenant, p.Owner, idempotencyKey)
	if idempotencyKey == "" || !p.OwnsLegacy {
		return id, nil
	}
	end, err := h.rush.lookups.take(ctx)
	if err != nil {
		return "", err
	}
	defer end()
	legacy, err := h.Records.Get(ctx, p.Tenant, record.NewID(p.Tenant, p.Legacy(), idempotencyKey))
	if errors.Is(err, protocol.ErrSessionNotFound) {
		return id, nil
	}
	return legacy.ID, err
}

// create makes a session that runs here. Its record is written last, so a failure leaves none.
func (s *Session) create(d draft) (err error) {
	h, watch, end := s.host, newStopwatch(), s.asker.span("create", s.id)
	defer func() { end(err) }()
	fresh, err := s.flesh(d)
	if err != nil {
		return err
	}
	// A shape that is new costs a boot, for which a full host has no room either.
	if s.vacate, err = h.occupy(fresh); err != nil {
		return err
	}
	if d.from == nil {
		fresh.Origin, err = h.Templates.Origin(h.ctx, h.Runtime, s.tenant, fresh.Template, Shape(fresh.Limits))
		fresh.Template, _, _ = strings.Cut(fresh.Template, ":")
	} else if d.rescue {
		err = s.rescue(&fresh, watch)
	}
	if err == nil {
		err = s.claim()
	}
	if err != nil {
		s.stopMachine()
		return err
	}
	watch.step("template")
	s.own(&fresh, protocol.ReasonCreated, "")
	var processes *table
	chosen := time.Now()
	err = s.enter(d, &fresh, func() (err error) {
		if len(d.volumes) > 0 {
			if fresh.Volumes, err = h.Volumes.Hold(h.ctx, s.tenant, s.id, d.volumes); err != nil {
				return err
			}
			// A name may have passed to another user's volume since the draft was checked.
			if err := h.Volumes.Authorize(h.ctx, d.by, d.volumes); err != nil {
				return err
			}
		}
		if processes, err = s.readTable(fresh.MachineOutput, fresh.Limits); err != nil {
			return err
		}
		if err := s.reopen(processes); err != nil {
			return err
		}
		if err := s.startMachine(fresh, watch); err != nil || d.from != nil || time.Since(chosen) < min(h.CopyTimeout, volume.ConfirmAfter) {
			return err
		}
		return s.confirm(d, fresh)
	})
	if err != nil {
		s.stopMachine()
		s.release()
		return err
	}
	s.change(func() { s.table = processes })
	return s.begin("create", d.private, watch)
}

// confirm checks that a slow create's template and volumes are still what it chose.
// Until its record names them, nothing keeps them from collection, or a volume from another writer.
func (s *Session) confirm(d draft, fresh record.Record) error {
	h := s.host
	origin, err := h.Templates.Origin(h.ctx, h.Runtime, s.tenant, d.record.Template, Shape(fresh.Limits))
	if err != nil {
		return err
	} else if origin != fresh.Origin {
		return protocol.ErrConflict.Errorf("template %s changed while the session was starting; create it again", fresh.Template)
	}
	return h.Volumes.Confirm(h.ctx, s.tenant, s.id, fresh.Volumes)
}

// flesh returns the first record of a draft, but for its state.
func (s *Session) flesh(d draft) (record.Record, error) {
	fresh := d.record
	fresh.ID, fresh.Tenant, fresh.Generation, fresh.Mint = s.id, s.tenant, 1, 1
	if from := d.from; from != nil {
		fresh.Template, fresh.Origin, fresh.Volumes, fresh.Generation = from.Template, from.Origin, from.Volumes, from.Generation+1
		fresh.Machine, fresh.MachineOutput, fresh.Output = from.Machine, from.MachineOutput, from.MachineOutput
		fresh.Shared, fresh.StoredAt = true, fresh.CreatedAt
	}
	if err := s.unlock(); err != nil {
		return fresh, err
	}
	s.seal(&fresh, d.private)
	s.witness.know(fresh.User())
	return fresh, nil
}

// enter lists a new session while prepare runs, and then writes its record.
func (s *Session) enter(d draft, fresh *record.Record, prepare func() error) error {
	h, listed := s.host, *fresh
	var enlisting errgroup.Group
	enlisting.Go(func() error { return h.Records.Enlist(h.ctx, listed) })
	enlisting.Go(func() error { return h.Records.Remind(h.ctx, listed, listed.ExpiresAt) })
	err := cmp.Or(prepare(), enlisting.Wait())
	if err == nil && d.from != nil {
		err = h.checkCopy(d.copied, *d.from)
	}
	if err != nil {
		_ = h.Records.Unlist(h.ctx, listed) // lists pass over entries with no record
		if len(d.volumes) > 0 {
			_ = h.Volumes.Release(h.ctx, s.tenant, s.id, fresh.Volumes) // a hold with no record lapses
		}
		return fmt.Errorf("create session %s: %w", s.id, err)
	}
	written, err := h.Records.Swap(h.ctx, *fresh)
	if errors.Is(err, bucket.ErrConflict) {
		return cluster.ErrMoved // another host made it first, under the same key
	} else if err != nil {
		return fmt.Errorf("create session %s: %w", s.id, err)
	}
	h.count(s.tenant, written.User(), s.id)
	s.adopt(written)
	s.publish()
	s.note(s.asker, protocol.AuditEvent{
		Kind: protocol.AuditCreated, State: written.State, Template: written.Template, Name: cmp.Or(written.Parent, written.Snapshot),
	})
	return nil
}

// checkRepeated returns nil if the session exists and was made by the same request.
func (s *Session) checkRepeated(request string) error {
	end, err := s.host.rush.lookups.take(s.host.ctx)
	if err != nil {
		return err
	}
	err = s.refresh()
	if end(); err != nil {
		return err
	}
	if s.record.State == protocol.StateTerminated {
		return protocol.ErrSessionDeleted.Errorf("this Idempotency-Key made session %s, which has been deleted; use a new key", s.id)
	}
	first, err := s.privateOf(s.record)
	if err == nil && first.Request != request {
		return protocol.ErrConflict.Errorf("this Idempotency-Key made session %s from a different request", s.id)
	}
	return err
}
