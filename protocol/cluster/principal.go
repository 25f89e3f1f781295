// Package cluster is what a gateway and a vmhost agree on. It is not public
// API: it changes without notice, and only sides of one release are tested together.
package cluster

import (
	"slices"

	"github.com/berth-sh/berth/protocol"
)

// Principal is who a request is from, as the gateway has verified it.
type Principal struct {
	Tenant string `json:"tenant"`
	Owner
	// OwnsLegacy means that what the legacy owner with this subject has is this principal's too.
	OwnsLegacy bool             `json:"owns_legacy,omitempty"`
	Scopes     []protocol.Scope `json:"scopes"`
	// Session is the one session that the attach and watch scopes apply to.
	Session string `json:"session,omitempty"`
	// Mint is set in tokens minted through the API. They hold while it equals
	// the number in the session's record, which a revocation raises.
	Mint int `json:"mint,omitempty"`
}

func (p Principal) Has(scope protocol.Scope) bool { return slices.Contains(p.Scopes, scope) }

// Owners returns the owners whose things are p's. The first is the owner of what p makes.
func (p Principal) Owners() []Owner {
	if p.OwnsLegacy {
		return []Owner{p.Owner, p.Legacy()}
	}
	return []Owner{p.Owner}
}

// Is reports whether what owner has is p's, scopes aside.
func (p Principal) Is(owner Owner) bool { return slices.Contains(p.Owners(), owner) }

// Access returns what p may do with a session of its own tenant that owner created.
func (p Principal) Access(session string, owner Owner) protocol.Access {
	switch {
	case p.Session != "" && p.Session != session:
		return protocol.AccessNone
	case p.Has(protocol.ScopeAdmin), p.Has(protocol.ScopeSessions) && p.Is(owner):
		return protocol.AccessOwn
	case p.Session == "":
		return protocol.AccessNone
	case p.Has(protocol.ScopeAttach):
		return protocol.AccessAttach
	case p.Has(protocol.ScopeWatch):
		return protocol.AccessWatch
	}
	return protocol.AccessNone
}

// CanCreate reports whether p may create and list sessions.
func (p Principal) CanCreate() bool {
	return p.Session == "" && (p.Has(protocol.ScopeAdmin) || p.Has(protocol.ScopeSessions))
}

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

// OwnIssuer is the issuer of the tokens that Berth signs.
const OwnIssuer = "berth"

// Owner is a user of a tenant. A subject means something only to its issuer,
// so two issuers that sign the same subject speak of two owners.
type Owner struct {
	// Issuer is empty in a legacy owner: one in a record from before records named their issuer.
	Issuer  string `json:"issuer,omitempty"`
	Subject string `json:"subject"`
}

// Key returns text that no other owner has, since a subject has no line break.
// Stored names are made from it. That of a legacy owner is the subject alone.
func (o Owner) Key() string {
	if o.Issuer == "" {
		return o.Subject
	}
	return o.Issuer + "\n" + o.Subject
}

// Legacy returns the legacy owner that has o's subject.
func (o Owner) Legacy() Owner { return Owner{Subject: o.Subject} }
