//go:build linux

package host

import (
	"errors"
	"slices"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

func annOf(issuer string, ownsLegacy bool) cluster.Principal {
	owner := cluster.Owner{Issuer: issuer, Subject: "ann"}
	return cluster.Principal{
		Tenant: "tenant", Owner: owner, OwnsLegacy: ownsLegacy, Scopes: []protocol.Scope{protocol.ScopeSessions},
	}
}

func (h *standInHost) createAs(t *testing.T, p cluster.Principal, idempotencyKey string) (string, error) {
	h.agents.Store(1, standInAgent(script{}.serve))
	view, err := h.Create(t.Context(), p, protocol.CreateRequest{Limits: protocol.Limits{VCPUs: 1}}, idempotencyKey)
	return view.ID, err
}

func TestNamesakesShareNoKeyListOrQuota(t *testing.T) {
	h := newStandInHost(t)
	h.Policies.Host.Quotas.User = protocol.Quotas{Stored: 1, Running: 1}
	for _, p := range []cluster.Principal{annOf("staff", true), annOf("partner", false)} {
		id, err := h.createAs(t, p, "key")
		noFailure(t, err)
		list, err := h.List(t.Context(), p, Query{Limit: 10})
		if err != nil || len(list.Sessions) != 1 || list.Sessions[0].ID != id || list.Sessions[0].Issuer != p.Issuer {
			t.Errorf("%s's user made %s, and lists %+v, %v", p.Issuer, id, list.Sessions, err)
		}
		if _, err := h.createAs(t, p, ""); !errors.Is(err, protocol.ErrStoredQuota) {
			t.Errorf("a create past the quota got %v", err)
		}
	}
}

func TestALegacyOwnersSessionsAreOneIssuersToo(t *testing.T) {
	h, heir, stranger := newStandInHost(t), annOf("staff", true), annOf("partner", false)
	var made []string
	for i, p := range []cluster.Principal{annOf("", false), heir, annOf("", false), heir} {
		id, err := h.createAs(t, p, string(rune('a'+i)))
		noFailure(t, err)
		made = append(made, id)
	}
	if again, err := h.createAs(t, heir, "a"); err != nil || again != made[0] {
		t.Errorf("an old idempotency key gave %s, %v; want %s", again, err, made[0])
	}
	_, err := h.Open(t.Context(), stranger, made[0], protocol.AccessWatch)
	if !errors.Is(err, protocol.ErrSessionNotFound) {
		t.Errorf("another issuer's user got %v", err)
	}
	slices.Reverse(made)
	for _, limit := range []int{1, 3, 10} {
		var listed []string
		for query, more := (Query{Limit: limit}), true; more; more = query.Cursor != "" {
			page, err := h.List(t.Context(), heir, query)
			noFailure(t, err)
			for _, view := range page.Sessions {
				listed = append(listed, view.ID)
			}
			query.Cursor = page.NextCursor
		}
		if !slices.Equal(listed, made) {
			t.Errorf("pages of %d list %v, want %v", limit, listed, made)
		}
	}
}
