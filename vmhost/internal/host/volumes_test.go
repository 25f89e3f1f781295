//go:build linux

package host

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

func TestVolumeThatCannotBeSavedOnlyDelaysADelete(t *testing.T) {
	// The first snapshot makes a channel that all later ones use, so that must not belong to the bubble.
	pausedRecord(t, newStandInHost(t))
	synctest.Test(t, func(t *testing.T) {
		h := newStandInHost(t)
		h.mountsErr = errors.New("folders are nested too deep")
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

		if err := s.Delete(t.Context()); !errors.Is(err, h.mountsErr) {
			t.Fatalf("the first delete gave %v", err)
		}
		time.Sleep(11 * time.Minute)
		if state := s.View().State; state != protocol.StateRunning {
			t.Fatalf("the session is %s", state)
		}
		noFailure(t, s.Delete(t.Context()))
		noFailure(t, h.Volumes.Delete(t.Context(), owner, "data"))
	})
}
