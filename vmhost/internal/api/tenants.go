//go:build linux

package api

import (
	"net/http"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/tenant"
)

func init() {
	register(protocol.OpListTenants, listTenants)
	register(protocol.OpGetTenant, getTenant)
	register(protocol.OpSetTenant, setTenant)
	register(protocol.OpDeleteTenant, deleteTenant)
	register(cluster.OpGetQuotas, quotas)
}

// checkTenant refuses the tokens of a deleted tenant, but for an operator's work on hosts and tenants.
func (r *request) checkTenant() error {
	if r.op.Scope == protocol.ScopeOperator && r.principal.CheckScope(r.op.Scope) == nil {
		return nil
	}
	current, err := r.server.host.Tenants.Current(r.Context(), r.principal.Tenant)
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
	list, err := r.server.host.Tenants.List(r.Context(), cursor, limit)
	return r.answer(http.StatusOK, list, err)
}

func getTenant(r *request) error {
	found, err := r.server.host.Tenants.Get(r.Context(), r.PathValue("tenant"))
	return r.answer(http.StatusOK, found, err)
}

func setTenant(r *request) error {
	var body protocol.TenantSettings
	if err := cluster.ReadJSON(r.Request, &body); err != nil {
		return err
	}
	set, err := r.server.host.SetTenant(r.Context(), r.PathValue("tenant"), body)
	if err == nil {
		r.log.Info("a tenant's settings were changed", "name", set.Name,
			"by", r.principal.Subject, "issuer", r.principal.Issuer)
	}
	return r.answer(http.StatusOK, set, err)
}

func deleteTenant(r *request) error {
	return r.done(r.server.host.DeleteTenant(r.Context(), r.PathValue("tenant")))
}

func quotas(r *request) error {
	return r.answer(http.StatusOK, r.server.host.Policies.Of(r.principal.Tenant).Quotas, nil)
}
