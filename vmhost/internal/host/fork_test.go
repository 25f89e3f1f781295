//go:build linux

package host

import (
	"errors"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestARepeatedForkNeitherFreesNorTakesQuota(t *testing.T) {
	h, ctx := newStandInHost(t), t.Context()
	h.Policies.Host.Quotas.Tenant.Stored = 2
	parent, err := h.newSession(ctx, script{}.serve)
	noFailure(t, err)
	defer parent.Close()
	asleep := protocol.ForkRequest{Paused: true}
	first, err := h.Fork(ctx, parent, asleep, 1, "key")
	noFailure(t, err)
	storedAt := parent.View().StoredAt

	// This could not make a fork, and need not.
	again, err := h.Fork(ctx, parent, protocol.ForkRequest{Metadata: map[string]string{"": "no key"}}, 1, "key")
	if noFailure(t, err); again[0].ID != first[0].ID || !parent.View().StoredAt.Equal(storedAt) {
		t.Errorf("a repeat returned %s for %s, or stored the parent again", again[0].ID, first[0].ID)
	}
	if _, err := h.Fork(ctx, parent, asleep, 1, ""); !errors.Is(err, protocol.ErrStoredQuota) {
		t.Errorf("a fork past the quota got %v", err)
	}

	fork, err := h.acquire(parent.Tenant, first[0].ID)
	noFailure(t, err)
	defer fork.Close()
	noFailure(t, errors.Join(fork.Refresh(ctx), fork.Delete(ctx)))
	for _, key := range []string{"key", "another"} {
		_, err = h.Fork(ctx, parent, asleep, 1, key)
		noFailure(t, err)
	}
}
