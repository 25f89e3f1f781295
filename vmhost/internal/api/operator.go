//go:build linux

package api

import (
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/tenant"
)

// checkTenant refuses the tokens of a deleted tenant, but for an operator's work on hosts and tenants.
func (r *request) checkTenant() error {
	if r.op.Scope == protocol.ScopeOperator && r.principal.CheckScope(r.op.Scope) == nil {
		return nil
	}
	current, err := r.host.Tenants.Current(r.Context(), r.principal.Tenant)
	if err != nil {
		return err
	}
	return tenant.Deleted(current)
}

func listTenants(r *request) error {
	cursor, limit, err := r.namePage()
	if err != nil {
		return err
	}
	return r.ok(r.host.Tenants.List(r.Context(), cursor, limit))
}

func findTenant(r *request) error {
	return r.ok(r.host.Tenants.Find(r.Context(), r.PathValue("digest")))
}

func defaultEgress(r *request) error {
	allow, err := r.host.Policies.Of(r.principal.Tenant).Allow(nil)
	if err != nil {
		return err
	}
	packages, err := r.host.Packages.ResolvePolicy(r.principal.Tenant, nil)
	return r.ok(cluster.Egress{Allow: allow, Packages: packages.Mode}, err)
}

func getTenant(r *request) error {
	return r.ok(r.host.Tenants.Get(r.Context(), r.PathValue("tenant")))
}

func setTenant(r *request, body protocol.TenantSettings) error {
	set, err := r.host.SetTenant(r.Context(), r.PathValue("tenant"), body)
	if err == nil {
		r.log.Info("a tenant's settings were changed", "name", set.Name,
			"by", r.principal.Subject, "issuer", r.principal.Issuer)
	}
	return r.ok(set, err)
}

func deleteTenant(r *request) error {
	return r.done(r.host.DeleteTenant(r.Context(), r.PathValue("tenant")))
}

func drain(r *request) error {
	if r.PathValue("name") != r.host.ID {
		return protocol.ErrHostNotFound.Errorf("that vmhost has stopped, and another has its address")
	}
	r.log.Info("an operator has asked for a drain", "by", r.principal.Subject, "issuer", r.principal.Issuer)
	r.Drain()
	return r.done(nil)
}
