//go:build linux

package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/offer"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/secrets"
	"github.com/berth-sh/berth/vmhost/internal/session"
)

// forksAtOnce bounds the machines that one call restores at a time.
const forksAtOnce = 4

// Fork returns count new sessions that each start from the parent as it is now. A fork
// for which this host has no room is left paused, and wakes on any host when it is used.
// Repeating a call with its idempotency key makes only those that are missing.
func (h *Host) Fork(
	ctx context.Context, parent *session.Session, request protocol.ForkRequest, count int, idempotencyKey string,
) ([]protocol.Session, error) {
	view := parent.View()
	user := cluster.Owner{Issuer: view.Issuer, Subject: view.Subject}
	key := cmp.Or(idempotencyKey, rand.Text())
	forks := make([]protocol.Session, count)
	// Those of an earlier call have their places in the quota, or have given them up, whatever becomes of this one.
	var missing []string
	slots := map[string]*protocol.Session{}
	for i := range forks {
		id := record.NewID(parent.Tenant, user, fmt.Sprintf("%s fork %s %d", key, parent.ID, i))
		if idempotencyKey != "" {
			existing, err := h.Records.Get(ctx, parent.Tenant, id)
			if err == nil {
				forks[i] = existing.Session()
				forks[i].Existed = true
				continue
			}
			if !errors.Is(err, protocol.ErrSessionNotFound) {
				return nil, err
			}
		}
		missing = append(missing, id)
		slots[id] = &forks[i]
	}
	if len(missing) == 0 {
		return forks, nil
	}
	if err := h.Admission.Admit(h.Context, parent.Tenant, user, missing...); err != nil {
		return nil, err
	}
	defer func() {
		for id, fork := range slots {
			if fork.ID == "" {
				h.Admission.Withdraw(h.Context, parent.Tenant, user, id)
			}
		}
	}()
	d, err := h.draftFork(ctx, parent, request)
	if err != nil {
		return nil, err
	}
	made := make([]bool, len(missing))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(forksAtOnce)
	for i, id := range missing {
		group.Go(func() (err error) {
			*slots[id], made[i], err = h.makeFork(groupCtx, parent.Tenant, id, d, request.Paused)
			slots[id].Existed = !made[i]
			return err
		})
	}
	err = group.Wait()
	for i, id := range missing {
		if made[i] {
			parent.Audit.Record(ctx, protocol.AuditEvent{Kind: protocol.AuditForked, Name: id})
		}
	}
	return forks, err
}

func (h *Host) draftFork(ctx context.Context, s *session.Session, request protocol.ForkRequest) (session.Draft, error) {
	d := session.Draft{Boot: request.Restart}
	inherit := func(parent record.Record) (err error) {
		rules := h.Policies.Of(s.Tenant)
		d.Record = record.Record{
			Issuer: parent.Issuer, Subject: parent.Subject, Parent: parent.ID, CreatedAt: time.Now().UTC(),
			Settings: parent.With(request), Rules: parent.Rules, Network: parent.Network, Unmasked: parent.Unmasked,
		}
		d.Record.Metadata = maps.Collect(maps.All(parent.Metadata))
		maps.Copy(d.Record.Metadata, request.Metadata)
		if d.Record.ExpiresAt, err = rules.Expiry(d.Record.CreatedAt, request.TTL); err != nil {
			return err
		}
		d.Record.Limits = policy.FillLimits(request.Limits, parent.Limits)
		if _, err := rules.Limits(d.Record.Limits); err != nil { // the ceiling may also have come down
			return err
		}
		d.Boot = d.Boot || parent.BootsNext
		if err := policy.CheckResize(parent.Origin.Shape, d.Record.Limits, d.Boot); err != nil {
			return err
		}
		if err := h.CheckCaps(parent.Origin, request.Limits); err != nil {
			return err
		}
		need := offer.Need{Asked: parent.Origin.Platform.Isolation(), Allowed: rules.Isolations}
		if err := need.Check(); err != nil {
			return err
		}
		if err := h.Runtimes.CheckCopy(parent.Origin.Platform); err != nil {
			return err
		}
		return protocol.CheckMetadata(d.Record.Metadata)
	}
	err := s.Copy(ctx, inherit, func(_ context.Context, copied session.Copy) error {
		d.From, d.ReadAt = &copied.Snapshot, time.Now()
		d.Secrets = copied.Secrets
		if !request.Secrets {
			d.Secrets = secrets.Set{Env: copied.Secrets.Env}.Inherit(copied.Secrets.ForCopies())
		}
		d.Secrets.Request = session.Digest(request)
		return nil
	})
	return d, err
}

func (h *Host) makeFork(
	ctx context.Context, tenant, id string, d session.Draft, paused bool,
) (view protocol.Session, made bool, err error) {
	if existing, err := h.Records.Get(ctx, tenant, id); !errors.Is(err, protocol.ErrSessionNotFound) {
		return existing.Session(), false, err
	}
	s, err := h.acquire(tenant, id)
	if err != nil {
		return view, false, err
	}
	defer s.Close()
	made, err = s.CreateFork(ctx, d, paused)
	return s.View(), made, err
}
