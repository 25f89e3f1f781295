package auth

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/berth-sh/berth/protocol"
)

// anyTenant, among an issuer's allowed tenants, stands for all.
const anyTenant = "*"

func (i Issuer) allowsTenant(tenant string) bool {
	if len(i.AllowedTenants) == 0 {
		return tenant == i.DefaultTenant
	}
	return slices.Contains(i.AllowedTenants, tenant) || slices.Contains(i.AllowedTenants, anyTenant)
}

// allowsScope keeps operator, which reaches every tenant, from an issuer unless it is listed.
func (i Issuer) allowsScope(scope protocol.Scope) bool {
	if len(i.AllowedScopes) == 0 {
		return scope != protocol.ScopeOperator
	}
	return slices.Contains(i.AllowedScopes, scope)
}

// checkAllowed refuses allowed tenants and scopes that the issuer's own settings break.
func (i Issuer) checkAllowed() error {
	if i.DefaultTenant == "" && len(i.AllowedTenants) == 0 {
		return errors.New(`it speaks for no tenant: ` +
			`set default_tenant, or list its tenants in allowed_tenants, where "*" is all`)
	}
	for _, tenant := range i.AllowedTenants {
		if tenant == anyTenant {
			continue
		}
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
