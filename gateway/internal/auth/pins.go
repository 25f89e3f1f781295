package auth

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/berth-sh/berth/protocol"
)

func (i Issuer) allowsTenant(tenant string) bool {
	return len(i.AllowedTenants) == 0 || slices.Contains(i.AllowedTenants, tenant)
}

// allowsScope keeps operator, which reaches every tenant, from an issuer that is pinned to some, unless it is listed.
func (i Issuer) allowsScope(scope protocol.Scope) bool {
	if len(i.AllowedScopes) > 0 {
		return slices.Contains(i.AllowedScopes, scope)
	}
	return scope != protocol.ScopeOperator || len(i.AllowedTenants) == 0
}

// checkPins refuses pins that the issuer's own settings break.
func (i Issuer) checkPins() error {
	for _, tenant := range i.AllowedTenants {
		if err := protocol.CheckName("each of allowed_tenants", tenant); err != nil {
			return errors.New(protocol.AsProblem(err).Detail)
		}
	}
	if i.DefaultTenant != "" && !i.allowsTenant(i.DefaultTenant) {
		return fmt.Errorf("default_tenant %s is not in allowed_tenants", i.DefaultTenant)
	}
	if err := checkScopes(i.AllowedScopes); err != nil {
		return fmt.Errorf("allowed_scopes: %w", err)
	}
	for _, scope := range slices.Concat(append(slices.Collect(maps.Values(i.GroupScopes)), i.DefaultScopes)...) {
		if !i.allowsScope(scope) {
			return fmt.Errorf("the scope %s is granted by default or to a group, but is not in allowed_scopes", scope)
		}
	}
	return nil
}
