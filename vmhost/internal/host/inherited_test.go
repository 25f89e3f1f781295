//go:build linux

package host

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/mask"
	"github.com/berth-sh/berth/vmhost/internal/secrets"
	"github.com/berth-sh/berth/vmhost/internal/session"
)

// storedPrivate returns what a session's record holds sealed.
func storedPrivate(t *testing.T, h *standInHost, id string) secrets.Set {
	t.Helper()
	r, err := h.Records.Get(t.Context(), "tenant", id)
	noFailure(t, err)
	vault, err := h.Snapshots.Tenant(t.Context(), "tenant")
	noFailure(t, err)
	p, err := secrets.Unseal(vault, r)
	noFailure(t, err)
	return p
}

func masksOutput(p secrets.Set, value string) bool {
	return string(p.Masks().Write(new(mask.Stream), []byte(value+"\n"))) == strings.Repeat("*", len(value))+"\n"
}

func setSecret(t *testing.T, s *session.Session, name string, secret *protocol.Secret) {
	t.Helper()
	_, err := s.Update(t.Context(), protocol.UpdateRequest{Secrets: map[string]*protocol.Secret{name: secret}})
	noFailure(t, err)
}

func TestCopiesMaskWhatTheyWereNotGiven(t *testing.T) {
	h, ctx, admin := newStandInHost(t), t.Context(), adminOf("tenant")
	parent, err := h.newSession(ctx, script{}.serve)
	noFailure(t, err)
	defer parent.Close()
	setSecret(t, parent, "KEY", &protocol.Secret{Value: "withdrawn"})
	setSecret(t, parent, "KEY", &protocol.Secret{Value: "current"})
	setSecret(t, parent, "API", &protocol.Secret{Value: "brokered", Host: "api.test"})
	wantMasks := func(what, id string) {
		t.Helper()
		p := storedPrivate(t, h, id)
		if !masksOutput(p, "withdrawn") || !masksOutput(p, "current") || len(p.Secrets) > 0 ||
			strings.Contains(fmt.Sprint(p), "brokered") {
			t.Errorf("%s holds %+v", what, p)
		}
	}

	forks, err := h.Fork(ctx, parent, protocol.ForkRequest{Paused: true}, 1, "")
	noFailure(t, err)
	wantMasks("a fork", forks[0].ID)
	fork, err := h.Open(ctx, admin, forks[0].ID, protocol.AccessOwn)
	noFailure(t, err)
	defer fork.Close()
	forks, err = h.Fork(ctx, fork, protocol.ForkRequest{Paused: true, Secrets: true}, 1, "")
	noFailure(t, err)
	wantMasks("a fork's fork", forks[0].ID)

	_, err = h.TakeSnapshot(ctx, parent, "first", "")
	noFailure(t, err)
	noFailure(t, parent.Delete(ctx))
	started, err := h.Create(ctx, admin, protocol.CreateRequest{Snapshot: "first"}, "")
	noFailure(t, err)
	wantMasks("a session from the snapshot of a deleted session", started.ID)
}

func TestARollbackMasksWhatTheSessionHadForgotten(t *testing.T) {
	h, ctx := newStandInHost(t), t.Context()
	s, err := h.newSession(ctx, script{}.serve)
	noFailure(t, err)
	defer s.Close()
	setSecret(t, s, "KEY", &protocol.Secret{Value: "the first"})
	_, err = h.TakeSnapshot(ctx, s, "first", "")
	noFailure(t, err)
	const moreThanAreRemembered = 65
	for i := range moreThanAreRemembered {
		setSecret(t, s, "KEY", &protocol.Secret{Value: fmt.Sprint("value ", i)})
	}
	if masksOutput(storedPrivate(t, h, s.ID), "the first") {
		t.Fatal("the first value was never forgotten")
	}
	noFailure(t, s.Rollback(ctx, adminOf("tenant"), "first"))
	if p := storedPrivate(t, h, s.ID); !masksOutput(p, "the first") || len(p.Secrets) != 1 {
		t.Errorf("after the rollback it holds %+v", p)
	}
}
