//go:build linux

package host

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/offer"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/secrets"
	"github.com/berth-sh/berth/vmhost/internal/session"
	"github.com/berth-sh/berth/vmhost/internal/stored"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// Create returns a new session once it can run a command. With an idempotency
// key that the principal has used before, it returns that session as it is now.
func (h *Host) Create(
	ctx context.Context, p cluster.Principal, request protocol.CreateRequest, idempotencyKey string,
) (protocol.Session, error) {
	if err := request.Validate(); err != nil {
		return protocol.Session{}, err
	}
	id, err := h.idFor(ctx, p, idempotencyKey)
	if err != nil {
		return protocol.Session{}, err
	}
	s, err := h.acquire(p.Tenant, id)
	if err != nil {
		return protocol.Session{}, err
	}
	defer s.Close()
	var repeats string
	if idempotencyKey != "" {
		repeats = session.Digest(request)
	}
	existed := true
	err = s.Create(ctx, repeats, func() (session.Draft, error) {
		existed = false
		return h.draft(p, request)
	})
	view := s.View()
	view.Existed = existed
	return view, err
}

// idFor returns the id of the session that a create makes, or that its idempotency key has made.
func (h *Host) idFor(ctx context.Context, p cluster.Principal, idempotencyKey string) (string, error) {
	id := record.NewID(p.Tenant, p.Owner, idempotencyKey)
	if idempotencyKey == "" || !p.OwnsLegacy {
		return id, nil
	}
	endTurn, err := h.Lookups.Take(ctx)
	if err != nil {
		return "", err
	}
	defer endTurn()
	legacy, err := h.Records.Get(ctx, p.Tenant, record.NewID(p.Tenant, p.Legacy(), idempotencyKey))
	if errors.Is(err, protocol.ErrSessionNotFound) {
		return id, nil
	}
	return legacy.ID, err
}

// draft applies the tenant's policy to a request.
func (h *Host) draft(p cluster.Principal, request protocol.CreateRequest) (d session.Draft, err error) {
	rules := h.Policies.Of(p.Tenant)
	now := time.Now().UTC()
	d = session.Draft{Volumes: request.Volumes, By: p, Boot: request.Rescue || request.Restart, Rescue: request.Rescue}
	d.Secrets = secrets.Set{
		Request: session.Digest(request), Env: request.Env, Secrets: secrets.Accept(request.Secrets, now),
	}
	d.Record = record.Record{
		Issuer: p.Issuer, Subject: p.Subject, CreatedAt: now,
		Template: cmp.Or(request.Template, rules.Template, template.Default),
		Snapshot: request.Snapshot,
		Settings: rules.Defaults.With(request),
		Unmasked: request.MaskSecrets != nil && !*request.MaskSecrets,
		Rules:    stored.Rules{NoRoot: request.ReadOnlyRoot, ReadOnlyRoot: request.ReadOnlyRoot, Files: request.Files},
	}
	r := &d.Record
	r.Limits, r.Metadata = request.Limits, request.Metadata
	if request.Sudo != nil {
		r.Rules.NoRoot = !*request.Sudo
	}
	if request.Snapshot != "" {
		if err := h.draftFromSnapshot(p, &d); err != nil {
			return d, err
		}
	}
	need := offer.Need{Asked: request.Isolation, Allowed: rules.Isolations}
	if d.From == nil {
		d.Runtime, err = h.runtimeForTemplate(p.Tenant, r.Template, need)
	} else {
		d.Runtime, err = h.runtimeForSnapshot(d.From.Origin, d.Boots(), need)
	}
	if err != nil {
		return d, err
	}
	if r.Limits, err = rules.On(d.Runtime.Platform()).Limits(r.Limits); err != nil {
		return d, err
	}
	if r.ExpiresAt, err = rules.Expiry(now, request.TTL); err != nil {
		return d, err
	}
	if r.Network, err = rules.Allow(request.Network); err != nil {
		return d, err
	}
	if r.Packages, err = h.Packages.ResolvePolicy(p.Tenant, request.Packages); err != nil {
		return d, err
	}
	if err := h.Volumes.Authorize(h.Context, p, request.Volumes); err != nil {
		return d, err
	}
	if err := d.Secrets.Secrets.Check(now, rules.MaxNetwork); err != nil {
		return d, err
	}
	return d, policy.CheckConfinable(d.Runtime, r.Limits)
}

// runtimeForTemplate returns the best runtime that meets the need, and that of the template.
func (h *Host) runtimeForTemplate(tenant, name string, need offer.Need) (runtime.Runtime, error) {
	best, err := h.Runtimes.ForNew(h.Context, need)
	if err != nil || best.Platform().Isolation() == protocol.IsolationMicroVM {
		return best, err
	}
	need.MicroVM, err = h.Templates.NeedsMicroVM(h.Context, tenant, name)
	if err != nil {
		return nil, err
	}
	return h.Runtimes.ForNew(h.Context, need)
}

// runtimeForSnapshot returns the runtime of a session from a snapshot, whose isolation it keeps.
func (h *Host) runtimeForSnapshot(from stored.Origin, boots bool, need offer.Need) (runtime.Runtime, error) {
	kept := from.Platform.Isolation()
	if need.Asked != "" && need.Asked != kept {
		return nil, protocol.ErrInvalidRequest.Errorf(
			"a session has the isolation of its snapshot: %s, not %s", kept, need.Asked)
	}
	need.Asked = kept
	if err := need.Check(); err != nil {
		return nil, err
	}
	rt, err := h.Runtimes.ForStored(h.Context, from, boots)
	if err != nil {
		return nil, err
	}
	return rt, h.Runtimes.CheckCopy(rt.Platform())
}

// draftFromSnapshot gives a draft what a restored machine cannot
// change, and the snapshot's variables and limits as defaults.
func (h *Host) draftFromSnapshot(p cluster.Principal, d *session.Draft) error {
	r := &d.Record
	from, err := h.Records.SnapshotOf(h.Context, p, r.Snapshot)
	if err != nil {
		return err
	}
	d.From, d.ReadAt = &from, time.Now()
	r.Limits = policy.FillLimits(r.Limits, from.Limits)
	if err := policy.CheckResize(from.Origin.Shape, r.Limits, d.Boots()); err != nil {
		return err
	}
	if r.Rules.NoRoot && !from.Rules.NoRoot && !d.Boots() {
		return protocol.ErrRestartRequired.Errorf("the snapshot's processes can still become root; " +
			"taking sudo away needs restart, which keeps the files and services, and ends other processes")
	}
	r.Rules.NoRoot = r.Rules.NoRoot || from.Rules.NoRoot
	r.Rules.ReadOnlyRoot = r.Rules.ReadOnlyRoot || from.Rules.ReadOnlyRoot
	if files := r.Rules.Files; files.Writable == nil && files.Exportable == nil {
		r.Rules.Files = from.Rules.Files
	}
	vault, err := h.Snapshots.Tenant(h.Context, p.Tenant)
	if err != nil {
		return err
	}
	d.Secrets, err = d.Secrets.WithSnapshot(vault, from)
	return err
}
