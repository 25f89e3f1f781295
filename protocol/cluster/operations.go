package cluster

import (
	"net/http"

	"github.com/berth-sh/berth/protocol"
)

// OpGetQuotas asks a host for the [Quotas] of the caller's tenant. Only a gateway sends it, for any caller.
var OpGetQuotas = &protocol.Operation{Name: "getQuotas", Method: http.MethodGet, Pattern: QuotasPath, Retry: true}

// CheckScope refuses p unless it has the scope that an operation needs, if any.
func (p Principal) CheckScope(scope protocol.Scope) error {
	switch {
	case scope == "", p.Session == "" && p.Has(scope):
		return nil
	case scope == protocol.ScopeOperator:
		return protocol.ErrForbidden.Errorf("that takes the scope operator: berth token --scope operator")
	case scope != protocol.ScopeSessions:
		return protocol.ErrForbidden.Errorf("that takes the scope %s, in a token not bound to one session", scope)
	case !p.CanCreate():
		return protocol.ErrForbidden.Errorf(
			"that takes the scope sessions or admin, in a token not bound to one session")
	}
	return nil
}
