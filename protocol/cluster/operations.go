package cluster

import (
	"crypto/sha256"
	"encoding/base32"
	"net/http"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

// QuotasPath is the route of [OpGetQuotas].
const QuotasPath = "/internal/quotas"

// The operations that only a gateway sends. No client can reach them.
var (
	// OpGetQuotas asks for the [Quotas] of the caller's tenant.
	OpGetQuotas = internal("getQuotas", QuotasPath, "")
	// OpGetDefaultEgress asks for the [Egress] that the caller's sessions get unless they ask otherwise.
	OpGetDefaultEgress = internal("getDefaultEgress", "/internal/egress", protocol.ScopeSessions)
	// OpFindTenant asks for the name that has a [TenantDigest].
	OpFindTenant = internal("findTenant", "/internal/tenants/{digest}", protocol.ScopeOperator)
	// OpListAwake asks one host for an [AwakeSession] for each machine that it runs.
	OpListAwake = internal("listAwake", "/internal/awake", protocol.ScopeOperator)
)

func internal(name, pattern string, scope protocol.Scope) *protocol.Operation {
	needs := protocol.Needs{Scope: scope}
	return &protocol.Operation{Name: name, Method: http.MethodGet, Pattern: pattern, Needs: needs, Retry: true}
}

// Quotas are those in force for a tenant, and for each of its users.
type Quotas struct {
	Tenant protocol.Quotas `json:"tenant"`
	User   protocol.Quotas `json:"user"`
}

// Egress is a session's allow-list, and the mode of its package policy.
type Egress struct {
	Allow    []string `json:"allow"`
	Packages string   `json:"packages"`
}

// AwakeSession is what a token for a session is made from.
type AwakeSession struct {
	Tenant string `json:"tenant"`
	ID     string `json:"id"`
	Owner
	Mint int `json:"mint"`
}

// TenantDigestLength is the number of letters and digits in a [TenantDigest].
const TenantDigestLength = 12

// TenantDigest stands for a tenant where its name has no room, as in a host name.
func TenantDigest(tenant string) string {
	sum := sha256.Sum256([]byte(tenant))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:TenantDigestLength])
}
