//go:build linux

package host

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

func TestDeleteGivesUpOnlyVolumesThatTheGuestMadeUnstorable(t *testing.T) {
	// The first snapshot makes a channel that all later ones use, so that must not belong to the bubble.
	pausedRecord(t, newStandInHost(t))
	synctest.Test(t, func(t *testing.T) {
		h := newStandInHost(t)
		h.mountsErr = errors.New("the host's disk is full")
		h.agents.Store(1, standInAgent(script{}.serve))
		owner := cluster.Principal{Tenant: "tenant", Owner: standInOwner, Scopes: []protocol.Scope{protocol.ScopeAdmin}}
		_, err := h.Volumes.Create(t.Context(), owner, protocol.VolumeRequest{Name: "data", SizeMiB: 16}, "")
		noFailure(t, err)
		view, err := h.Create(t.Context(), owner, protocol.CreateRequest{
			Limits: protocol.Limits{VCPUs: 1}, Volumes: []protocol.Mount{{Name: "data", Path: "/data"}},
		}, "")
		noFailure(t, err)
		s, err := h.Open(t.Context(), owner, view.ID, protocol.AccessOwn)
		noFailure(t, err)
		defer s.Close()

		refuseAndWait := func() {
			t.Helper()
			if err := s.Delete(t.Context()); !errors.Is(err, h.mountsErr) {
				t.Fatalf("the delete gave %v, want %v", err, h.mountsErr)
			}
			time.Sleep(11 * time.Minute)
			if state := s.View().State; state != protocol.StateRunning {
				t.Fatalf("the session is %s", state)
			}
		}
		refuseAndWait()
		refuseAndWait()
		h.mountsErr = fmt.Errorf("%w: folders are nested too deep", runtime.ErrUnstorable)
		refuseAndWait()
		noFailure(t, s.Delete(t.Context()))
		noFailure(t, h.Volumes.Delete(t.Context(), owner, "data"))
	})
}
