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

// Access is how much a caller may do with a session. Each level includes those before it.
type Access int

// The levels of access.
const (
	AccessNone   Access = iota // the session does not exist for them
	AccessWatch                // read its state and its terminals
	AccessAttach               // use its processes and files
	AccessOwn                  // change, pause, share and delete it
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
