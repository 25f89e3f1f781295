//go:build linux

package host

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/session"
	"github.com/berth-sh/berth/vmhost/internal/tenant"
)

const (
	// lateWrites is how long after a tenant's deletion some request that began before it may still write.
	// The longest build a template or fill a volume, for two hours.
	lateWrites = 3 * time.Hour
	// erasingTurn keeps one tenant whose deletion is stuck from holding up the others.
	erasingTurn = 5 * time.Minute
)

// SetTenant replaces a tenant's settings.
func (h *Host) SetTenant(ctx context.Context, name string, settings protocol.TenantSettings) (protocol.Tenant, error) {
	if err := h.Policies.CheckTenant(name, &settings); err != nil {
		return protocol.Tenant{}, err
	}
	return h.Tenants.Change(ctx, name, func(t *protocol.Tenant) error {
		t.TenantSettings = settings
		return tenant.Deleted(*t)
	})
}

// DeleteTenant refuses the tenant for good, ends its sessions and their sockets, and deletes all that it stored.
// If it is cut short, the host that tidies finishes it.
func (h *Host) DeleteTenant(ctx context.Context, name string) error {
	if err := h.Tenants.Condemn(ctx, name); err != nil {
		return err
	}
	h.Log.Info("deleting a tenant", "tenant", name)
	if err := h.erase(ctx, name); err != nil {
		return err
	}
	// Hosts store their last audit events a moment after the sessions have ended.
	if err := cluster.Sleep(ctx, 2*time.Second); err != nil {
		return err
	}
	return h.Tenants.Erase(ctx, name)
}

func (h *Host) erase(ctx context.Context, name string) error {
	for ids, err := range h.Records.Pages(ctx, name) {
		if err != nil {
			return err
		}
		group, groupCtx := errgroup.WithContext(ctx)
		group.SetLimit(16)
		for _, id := range ids {
			group.Go(func() error { return h.awaitEnd(groupCtx, name, id) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return h.Tenants.Erase(ctx, name)
}

// awaitEnd deletes a session of a deleted tenant, or waits for the host that runs it to do so.
func (h *Host) awaitEnd(ctx context.Context, tenant, id string) error {
	for {
		err := h.withSession(ctx, tenant, id, func(s *session.Session) error { return s.Delete(ctx) })
		if record.Unreadable(err) {
			return nil
		}
		if !errors.Is(err, cluster.ErrMoved) || h.Draining() {
			return err
		}
		if err := cluster.Sleep(ctx, 200*time.Millisecond); err != nil {
			return err
		}
	}
}

func (h *Host) finishErasing(ctx context.Context) error {
	tenants, err := h.Tenants.Erasing(ctx)
	for _, t := range tenants {
		last := time.Since(t.DeletedAt) > lateWrites
		turn, cancel := context.WithTimeout(ctx, erasingTurn)
		failure := h.erase(turn, t.Name)
		cancel()
		if failure == nil && last {
			failure = h.Tenants.Forget(ctx, t.Name)
		}
		err = errors.Join(err, failure)
	}
	return err
}
