//go:build upgrade

package e2e

import (
	"testing"

	"github.com/berth-sh/berth/e2e/chaos"
	. "github.com/berth-sh/berth/e2e/harness"
)

// The first release has only microVMs, and neither restarts nor reboots them.
func TestChaosOnTheFirstRelease(t *testing.T) {
	forEachRelease(t, func(t *testing.T, r release) {
		if r.commit != firstRelease {
			t.Fatalf("this test is for %s", firstRelease)
		}
		UseDriver(t, EmulatedQEMU)
		cluster := newEmptyCluster(t)
		r.use(t)
		size, seed := chaosSettings(t)
		c := newChaosCluster(t, cluster, size)
		plan := []chaos.Step{
			{Sessions: []chaos.Fault{"", chaos.Fork}},
			{Sessions: []chaos.Fault{"", chaos.Snapshot}, Faults: []chaos.Fault{chaos.StallBucket}},
			{Sessions: []chaos.Fault{"", chaos.PanicGuest}},
			{Faults: []chaos.Fault{chaos.KillHost}, Victim: 1},
		}
		wantBreaches(t, c.storm(t, seed, 2, plan), chaos.WriteLost, chaos.Interrupted)
	})
}
