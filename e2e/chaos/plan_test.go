package chaos

import (
	"reflect"
	"slices"
	"testing"
)

func TestPlanHasEveryFaultAndFollowsItsSeed(t *testing.T) {
	for seed := range uint64(50) {
		plan := Plan(seed, 1, FewestSteps)
		var faults []Fault
		for _, step := range plan {
			faults = append(faults, step.Faults...)
		}
		if !slices.Equal(slices.Sorted(slices.Values(faults)), slices.Sorted(slices.Values(slices.Concat(parts...)))) {
			t.Errorf("seed %d has the faults %q", seed, faults)
		}
		if !reflect.DeepEqual(plan, Plan(seed, 1, FewestSteps)) ||
			reflect.DeepEqual(plan, Plan(seed+1, 1, FewestSteps)) {
			t.Errorf("seed %d does not decide the plan", seed)
		}
	}
}
