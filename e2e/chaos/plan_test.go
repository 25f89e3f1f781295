package chaos

import (
	"reflect"
	"slices"
	"testing"
)

func TestPlanHasEveryFaultAndFollowsItsSeed(t *testing.T) {
	shape := Shape{Sessions: 2, Decks: 2, Kills: 3, Without: []Fault{PanicGuest}}
	want := map[Fault]int{KillGuest: 4, Reboot: 4, Restart: 4, Fork: 1, Snapshot: 1, Checkpoint: 1}
	for _, fault := range slices.Concat(BucketFaults, redisFaults, GatewayFaults, HostFaults) {
		want[fault] = 1
	}
	want[KillHost] += shape.Kills
	want[StallBucket]++ // under the snapshot
	for seed := range uint64(50) {
		plan := Plan(seed, shape)
		got := map[Fault]int{}
		for _, step := range plan {
			for _, fault := range slices.Concat(step.Faults, step.Sessions) {
				got[fault]++
			}
		}
		delete(got, "")
		if !reflect.DeepEqual(got, want) {
			t.Errorf("seed %d has the faults %v, want %v", seed, got, want)
		}
		if !reflect.DeepEqual(plan, Plan(seed, shape)) || reflect.DeepEqual(plan, Plan(seed+1, shape)) {
			t.Errorf("seed %d does not decide the plan", seed)
		}
	}
}
