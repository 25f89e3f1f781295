package protocol

import "time"

// Scope is one thing that a token allows.
type Scope string

// The scopes.
const (
	ScopeSessions Scope = "sessions" // create and use one's own sessions
	ScopeAdmin    Scope = "admin"    // all of the tenant's sessions
	ScopeAttach   Scope = "attach"   // the processes and files of one session
	ScopeWatch    Scope = "watch"    // read the terminals of one session
	ScopeOperator Scope = "operator" // hosts and tenants
)

// TokenRequest is the body of POST /v1/sessions/{id}/tokens.
type TokenRequest struct {
	// Scope is "attach" (the default) or "watch".
	Scope Scope `json:"scope,omitempty"`
	// TTL defaults to an hour.
	TTL Duration `json:"ttl,omitempty"`
}

// Token is a minted token, good for one session.
type Token struct {
	Token     string    `json:"token"`
	Scope     Scope     `json:"scope"`
	Session   string    `json:"session"`
	ExpiresAt time.Time `json:"expires_at"`
}
