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
		want             protocol.Access
		creates          bool
	}{
		{"owner", "", nil, protocol.AccessNone, false},
		{"owner", "", scopes{"sessions"}, protocol.AccessOwn, true},
		{"other", "", scopes{"sessions"}, protocol.AccessNone, true},
		{"other", "", scopes{"admin"}, protocol.AccessOwn, true},
		{"owner", "", scopes{"operator"}, protocol.AccessNone, false},
		{"owner", "", scopes{"attach", "watch"}, protocol.AccessNone, false},
		{"other", "this", scopes{"watch", "attach"}, protocol.AccessAttach, false},
		{"owner", "this", scopes{"attach"}, protocol.AccessAttach, false},
		{"owner", "this", scopes{"watch"}, protocol.AccessWatch, false},
		{"other", "this", scopes{"sessions"}, protocol.AccessNone, false},
		{"other", "this", scopes{"admin"}, protocol.AccessOwn, false},
		{"owner", "that", scopes{"admin", "sessions", "attach", "watch"}, protocol.AccessNone, false},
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
		want       protocol.Access
	}{
		{ann, false, protocol.AccessOwn},
		{Owner{Issuer: "other", Subject: "ann"}, true, protocol.AccessNone},
		{Owner{Subject: "ann"}, false, protocol.AccessNone},
		{Owner{Subject: "ann"}, true, protocol.AccessOwn},
		{Owner{Subject: "bob"}, true, protocol.AccessNone},
	} {
		p := Principal{Owner: ann, OwnsLegacy: c.ownsLegacy, Scopes: []protocol.Scope{protocol.ScopeSessions}}
		if got := p.Access("this", c.owner); got != c.want {
			t.Errorf("%+v has access %d to a session of %+v, want %d", p, got, c.owner, c.want)
		}
	}
}
