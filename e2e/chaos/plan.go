package chaos

import (
	"math/rand/v2"
	"slices"
)

// Fault is one kind of harm.
type Fault string

// The faults.
const (
	KillHost     Fault = "kill a host"
	StopHost     Fault = "stop a host"
	FreezeHost   Fault = "freeze a host"
	CutOffHost   Fault = "cut a host off"
	KillGateway  Fault = "kill a gateway"
	StopGateway  Fault = "stop a gateway"
	RestartRedis Fault = "restart Redis"
	WipeRedis    Fault = "wipe Redis"
	SlowBucket   Fault = "slow the bucket"
	FailBucket   Fault = "fail the bucket"
)

// parts has the faults of each part of a cluster. A host comes last, since it needs the others to recover.
var parts = [][]Fault{
	{SlowBucket, FailBucket}, {RestartRedis, WipeRedis}, {KillGateway, StopGateway}, {
		KillHost, StopHost, FreezeHost, CutOffHost,
	},
}

// FewestSteps is how many steps it takes to have every fault.
const FewestSteps = 4

// Step is faults that strike together, at most one for each part of the cluster.
type Step struct {
	// Faults are in the order in which they heal.
	Faults []Fault
	// Leases is the least time that they last.
	Leases float64
	// Victim picks the session whose host is struck, and the gateway, by its remainder.
	Victim int
	// Hasty starts a dead host again before its sessions have moved.
	Hasty bool
}

// Plan returns the same steps for the same arguments. Each round has every
// fault once, spread over stepsPerRound steps, less those that stay empty.
func Plan(seed uint64, rounds, stepsPerRound int) (plan []Step) {
	random := rand.New(rand.NewPCG(seed, 0))
	for range rounds {
		steps := make([]Step, max(stepsPerRound, FewestSteps))
		for _, faults := range parts {
			for i, at := range random.Perm(len(steps))[:len(faults)] {
				steps[at].Faults = append(steps[at].Faults, faults[i])
			}
		}
		for _, step := range slices.DeleteFunc(steps, func(s Step) bool { return s.Faults == nil }) {
			step.Leases, step.Victim, step.Hasty = 0.25+1.25*random.Float64(), random.IntN(1<<20), random.IntN(2) == 0
			plan = append(plan, step)
		}
	}
	return plan
}
