//go:build linux

package host

import (
	"errors"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/session"
)

func wantRoomToStore(t *testing.T, h *standInHost, want bool) {
	t.Helper()
	s, err := h.newSession(t.Context(), script{}.serve)
	if err == nil {
		s.Close()
	}
	if want && err != nil || !want && !errors.Is(err, protocol.ErrStoredQuota) {
		t.Fatalf("a create got %v; there should be room: %v", err, want)
	}
}

func TestCreateThatOnlySeemedToFailStaysCounted(t *testing.T) {
	b := &stubbornBucket{writes: true}
	h := newStandInHost(t, b.install)
	h.Policies.Host.Quotas.Tenant.Stored = 1
	b.refusing.Store(true)
	if _, err := h.newSession(t.Context(), script{}.serve); !errors.Is(err, protocol.ErrStorageUnavailable) {
		t.Fatalf("the create got %v", err)
	}
	b.refusing.Store(false)
	wantRoomToStore(t, h, false)
}

func TestCreateThatWasCutShortIsNotCounted(t *testing.T) {
	h := newStandInHost(t)
	h.Policies.Host.Quotas.User.Stored = 1
	noFailure(t, h.Records.Enlist(t.Context(), record.Record{
		Tenant: "tenant", Subject: "owner", ID: record.NewID("tenant", standInOwner, ""), CreatedAt: time.Now(),
	}))
	wantRoomToStore(t, h, true)
	wantRoomToStore(t, h, false)
}

func TestDeleteWhileAQuotaIsLiftedMakesRoom(t *testing.T) {
	h := newStandInHost(t)
	limit := func(stored int) {
		_, err := h.SetTenant(t.Context(), "tenant", protocol.TenantSettings{Quotas: protocol.Quotas{Stored: stored}})
		noFailure(t, err)
	}
	limit(1)
	s, err := h.newSession(t.Context(), script{}.serve)
	noFailure(t, err)
	defer s.Close()
	limit(0)
	noFailure(t, s.Delete(t.Context()))
	limit(1)
	wantRoomToStore(t, h, true)
}

func TestCreateStaysCountedThoughItsTwinFailed(t *testing.T) {
	h := newStandInHost(t)
	h.Policies.Host.Quotas.Tenant.Stored = 1
	s, err := h.acquire("tenant", record.NewID("tenant", standInOwner, "key"))
	noFailure(t, err)
	defer s.Close()
	noFailure(t, h.Admission.Admit(t.Context(), "tenant", standInOwner, s.ID))
	h.Admission.Withdraw(t.Context(), "tenant", standInOwner, s.ID)
	twin := session.Draft{Record: record.Record{Subject: "owner", CreatedAt: time.Now()}}
	_, err = s.CreateFork(t.Context(), twin, true)
	noFailure(t, err)
	wantRoomToStore(t, h, false)
}
