package secrets

import (
	"context"
	"slices"

	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// MigrateMasks gives the forks and snapshots of the first release, which mask nothing that they
// were not given, the values of the sessions that they came from. Those are unsure, since a
// session does not know when it got each. No vmhost may run meanwhile. It is safe to repeat.
func MigrateMasks(ctx context.Context, records record.Store, keys *snapshot.Store) error {
	m := maskMigration{records, keys}
	for tenant, err := range keys.Tenants(ctx) {
		if err != nil {
			return err
		}
		if err := m.migrateSnapshots(ctx, tenant); err != nil {
			return err
		}
		if err := m.migrateSessions(ctx, tenant); err != nil {
			return err
		}
	}
	return nil
}

type maskMigration struct {
	records record.Store
	keys    *snapshot.Store
}

// unlessLost returns nil for an error that says that an object is gone or damaged. One such object holds up no other.
func unlessLost(err error) error {
	if record.Unreadable(err) {
		return nil
	}
	return err
}

func (m maskMigration) migrateSnapshots(ctx context.Context, tenant string) error {
	names, err := m.records.SnapshotNames(ctx, tenant, "", 2*record.MaxSnapshots)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := unlessLost(m.migrateSnapshot(ctx, tenant, name)); err != nil {
			return err
		}
	}
	return nil
}

func (m maskMigration) migrateSnapshot(ctx context.Context, tenant, name string) error {
	named, err := m.records.Snapshot(ctx, tenant, name)
	if err != nil || named.Masked != nil {
		return err
	}
	vault, err := m.keys.Tenant(ctx, tenant)
	if err != nil {
		return err
	}
	values, err := m.valuesOfLine(ctx, vault, tenant, named.Session)
	if err != nil {
		return err
	}
	Set{}.Inherit(Inherited{Unsure: values}).sealMasked(vault, &named)
	return m.records.ReplaceSnapshot(ctx, named)
}

func (m maskMigration) migrateSessions(ctx context.Context, tenant string) error {
	for ids, err := range m.records.Pages(ctx, tenant) {
		if err != nil {
			return err
		}
		for _, id := range ids {
			if err := unlessLost(m.migrateSession(ctx, tenant, id)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m maskMigration) migrateSession(ctx context.Context, tenant, id string) error {
	r, err := m.records.Get(ctx, tenant, id)
	if err != nil || r.Private == nil {
		return err
	}
	source, err := m.sourceOf(ctx, r)
	if err != nil || source == "" {
		return err
	}
	vault, err := m.keys.Tenant(ctx, tenant)
	if err != nil {
		return err
	}
	values, err := m.valuesOfLine(ctx, vault, tenant, source)
	if err != nil || len(values) == 0 {
		return err
	}
	p, err := Unseal(vault, r)
	if err != nil {
		return err
	}
	p.Inherit(Inherited{Unsure: values}).Seal(vault, &r)
	_, err = m.records.Swap(ctx, r)
	return err
}

// sourceOf returns the id of the session that r was copied from, if that is known.
func (m maskMigration) sourceOf(ctx context.Context, r record.Record) (string, error) {
	if r.Snapshot == "" {
		return r.Parent, nil
	}
	named, err := m.records.Snapshot(ctx, r.Tenant, r.Snapshot)
	if err != nil || named.CreatedAt.After(r.CreatedAt) { // a later snapshot has taken the name
		return "", unlessLost(err)
	}
	return named.Session, nil
}

// valuesOfLine returns the values of a session and of those that it was copied from, unless deleted.
func (m maskMigration) valuesOfLine(ctx context.Context, vault *snapshot.Vault, tenant, id string) (
	values []string, err error,
) {
	for seen := map[string]bool{"": true}; !seen[id]; {
		seen[id] = true
		r, err := m.records.Get(ctx, tenant, id)
		if err != nil {
			return values, unlessLost(err)
		}
		if r.Private != nil {
			p, err := Unseal(vault, r)
			if err != nil {
				return values, unlessLost(err)
			}
			values = slices.Concat(p.given(), values)
		}
		if id, err = m.sourceOf(ctx, r); err != nil {
			return nil, err
		}
	}
	return values, nil
}
