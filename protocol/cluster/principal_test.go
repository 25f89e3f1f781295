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
		p := Principal{Tenant: "tenant", Subject: c.subject, Session: c.session, Scopes: c.scopes}
		if got := p.Access("this", "owner"); got != c.want || p.CanCreate() != c.creates {
			t.Errorf("%+v has access %d, want %d, and can create: %t", p, got, c.want, p.CanCreate())
		}
	}
}
