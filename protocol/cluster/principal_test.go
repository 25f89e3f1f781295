package cluster

import (
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestAccess(t *testing.T) {
	type scopes = []protocol.Scope
	for _, c := range []struct {
		subject, session string
		scopes           scopes
		want             Access
		creates          bool
	}{
		{"owner", "", nil, AccessNone, false},
		{"owner", "", scopes{"sessions"}, AccessOwn, true},
		{"other", "", scopes{"sessions"}, AccessNone, true},
		{"other", "", scopes{"admin"}, AccessOwn, true},
		{"owner", "", scopes{"operator"}, AccessNone, false},
		{"owner", "", scopes{"attach", "watch"}, AccessNone, false},
		{"other", "this", scopes{"watch", "attach"}, AccessAttach, false},
		{"owner", "this", scopes{"attach"}, AccessAttach, false},
		{"owner", "this", scopes{"watch"}, AccessWatch, false},
		{"other", "this", scopes{"sessions"}, AccessNone, false},
		{"other", "this", scopes{"admin"}, AccessOwn, false},
		{"owner", "that", scopes{"admin", "sessions", "attach", "watch"}, AccessNone, false},
	} {
		p := Principal{
			Tenant: "tenant", Owner: Owner{Issuer: "idp", Subject: c.subject}, Session: c.session, Scopes: c.scopes,
		}
		got := p.Access("this", Owner{Issuer: "idp", Subject: "owner"})
		if got != c.want || p.CanCreate() != c.creates {
			t.Errorf("%+v has access %d, want %d, and can create: %t", p, got, c.want, p.CanCreate())
		}
	}
}

func TestASubjectIsOneOwnerForEachIssuer(t *testing.T) {
	ann := Owner{Issuer: "idp", Subject: "ann"}
	for _, c := range []struct {
		owner      Owner
		ownsLegacy bool
		want       Access
	}{
		{ann, false, AccessOwn},
		{Owner{Issuer: "other", Subject: "ann"}, true, AccessNone},
		{Owner{Subject: "ann"}, false, AccessNone},
		{Owner{Subject: "ann"}, true, AccessOwn},
		{Owner{Subject: "bob"}, true, AccessNone},
	} {
		p := Principal{Owner: ann, OwnsLegacy: c.ownsLegacy, Scopes: []protocol.Scope{protocol.ScopeSessions}}
		if got := p.Access("this", c.owner); got != c.want {
			t.Errorf("%+v has access %d to a session of %+v, want %d", p, got, c.owner, c.want)
		}
	}
}
