package chaos

import (
	"math/rand/v2"
	"slices"
)

// Fault is one kind of strike.
type Fault string

// The faults of a cluster. A host that ends is started again in the same data folder.
const (
	KillHost         Fault = "kill a host"
	KillHostForLong  Fault = "kill a host until its sessions have moved"
	KillHostInPause  Fault = "kill a host in mid-pause"
	LoseHost         Fault = "kill a host and empty its data folder"
	StopHost         Fault = "stop a host"
	StopHostInOutage Fault = "stop a host while its bucket is out"
	FreezeHost       Fault = "freeze a host"
	CutOffHost       Fault = "cut a host off"
	FillDisk         Fault = "fill a host's disk"
	KillGateway      Fault = "kill a gateway"
	StopGateway      Fault = "stop a gateway"
	RestartRedis     Fault = "restart Redis"
	WipeRedis        Fault = "wipe Redis"
	SlowBucket       Fault = "slow the bucket"
	FailBucket       Fault = "fail the bucket"
	StallBucket      Fault = "stall the bucket"
)

// The faults of one session. The last three are housekeeping, which excuses nothing.
const (
	KillGuest  Fault = "kill a guest"
	PanicGuest Fault = "panic a guest"
	Reboot     Fault = "reboot a guest"
	Restart    Fault = "restart a session"
	Fork       Fault = "fork a session"
	Snapshot   Fault = "snapshot a session"
	Checkpoint Fault = "await a checkpoint"
)

// The faults of each part of a cluster.
var (
	BucketFaults  = []Fault{SlowBucket, FailBucket, StallBucket}
	redisFaults   = []Fault{RestartRedis, WipeRedis}
	GatewayFaults = []Fault{KillGateway, StopGateway}
	HostFaults    = []Fault{
		KillHost, KillHostForLong, LoseHost, StopHost, StopHostInOutage, FreezeHost, CutOffHost, FillDisk,
	}
)

// Step is faults that strike together: at most one for each part of the cluster, and one for each session.
type Step struct {
	// Faults are in the order in which they heal.
	Faults []Fault
	// Sessions has a fault or nothing for each session, by its place, or is empty.
	Sessions []Fault
	// Leases is the least time that they last.
	Leases float64
	// Victim picks the session whose host is struck, and the gateway, by its remainder.
	Victim int
}

// Strikes counts its faults.
func (s Step) Strikes() int {
	return len(s.Faults) + len(slices.DeleteFunc(slices.Clone(s.Sessions), func(f Fault) bool { return f == "" }))
}

// Steady reports whether the session in that place is never paused, so that its connection lasts.
func Steady(place int) bool { return place%2 == 1 }

// Shape is the size of a round.
type Shape struct {
	// Sessions is at least 2.
	Sessions int
	// Decks is how often each session meets each fault of a guest.
	Decks int
	// Kills is how many more times KillHost strikes, alone.
	Kills int
	// Without lists the faults that cannot be had.
	Without []Fault
}

// Plan returns one round, which has every fault, and is the same for the same arguments.
func Plan(seed uint64, shape Shape) []Step {
	random := rand.New(rand.NewPCG(seed, 0))
	plan := slices.Concat(shape.clusterSteps(random), shape.sessionSteps(random))
	plan = slices.DeleteFunc(plan, func(s Step) bool { return s.Strikes() == 0 })
	for i := range plan {
		plan[i].Victim = random.IntN(1 << 20)
	}
	random.Shuffle(len(plan), func(i, j int) { plan[i], plan[j] = plan[j], plan[i] })
	return plan
}

func (s Shape) shuffled(random *rand.Rand, faults ...Fault) []Fault {
	faults = slices.DeleteFunc(slices.Clone(faults), func(f Fault) bool { return slices.Contains(s.Without, f) })
	random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	return faults
}

// clusterSteps has each fault of the cluster once. A host heals last, since it needs the others to recover.
func (s Shape) clusterSteps(random *rand.Rand) []Step {
	// The step with no host's fault is where the others have nothing to hide behind.
	steps := make([]Step, len(HostFaults)+1)
	for _, part := range [][]Fault{BucketFaults, redisFaults, GatewayFaults, HostFaults} {
		places := random.Perm(len(steps))
		for i, fault := range s.shuffled(random, part...) {
			steps[places[i]].Faults = append(steps[places[i]].Faults, fault)
		}
	}
	for i, step := range steps {
		if !slices.Equal(step.Faults, []Fault{KillHost}) {
			steps[i].Leases = 0.25 + random.Float64()
		}
	}
	for range s.Kills {
		steps = append(steps, Step{Faults: []Fault{KillHost}})
	}
	return steps
}

// sessionSteps strike every session at once. Housekeeping goes to those whose connections would show it.
func (s Shape) sessionSteps(random *rand.Rand) []Step {
	steps := []Step{{Faults: []Fault{StallBucket}}, {}}
	for i := range steps {
		steps[i].Sessions = make([]Fault, s.Sessions)
	}
	for place := range s.Sessions {
		var deck []Fault
		for range s.Decks {
			deck = append(deck, KillGuest, PanicGuest, Reboot, Restart)
		}
		deck = s.shuffled(random, deck...)
		if Steady(place) {
			deck = slices.Concat([]Fault{Snapshot, Checkpoint}, s.shuffled(random, append(deck, Fork)...))
		}
		for i, fault := range deck {
			if i == len(steps) {
				steps = append(steps, Step{Sessions: make([]Fault, s.Sessions)})
			}
			steps[i].Sessions[place] = fault
		}
	}
	return steps
}
