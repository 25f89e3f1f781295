package chaos

import (
	"slices"
	"time"
)

// harm is the most that faults may do to a session. Each degree includes those before it.
type harm int

const (
	harmless harm = iota
	// delays its checkpoints.
	delays
	// cuts its connections.
	cuts
	// crashes ends its generation, and so its processes.
	crashes
	// strands its newest files on a host that others give up.
	strands
	// destroys the files that the bucket lacks.
	destroys
)

// faults is what has struck one session.
type faults struct {
	active []Event
	now    harm
	harm   map[int]harm // the worst of each generation

	lease time.Duration
	// lapsesBy is the latest that a lease can run out for want of the renewals which faults have stopped.
	lapsesBy time.Time
}

func (f *faults) has(kinds ...Fault) bool {
	return slices.ContainsFunc(f.active, func(e Event) bool { return slices.Contains(kinds, e.Fault) })
}

func (s *session) followFaults(e Event) {
	f := &s.faults
	if slices.ContainsFunc(f.active, s.stopsRenewals) {
		f.lapsesBy = e.At.Add(f.lease)
	}
	switch e.Kind {
	case Struck:
		f.active = append(f.active, e)
	case Healed:
		f.active = slices.DeleteFunc(f.active, func(struck Event) bool { return struck.Fault == e.Fault })
	}
	f.now = harmless
	for _, struck := range f.active {
		f.now = max(f.now, s.harmOf(struck))
	}
	generation := s.owner.Generation
	f.harm[generation] = max(f.harm[generation], min(f.now, strands))
	// Files are destroyed at one instant. The next generation's are safe, though it starts before the fault heals.
	if e.Kind == Struck {
		f.harm[generation] = max(f.harm[generation], s.harmOf(e))
	}
}

// stopsRenewals reports whether the session's host runs, but its requests to renew the lease fail or hang.
func (s *session) stopsRenewals(struck Event) bool {
	return slices.Contains([]Fault{CutOffHost, RestartRedis, WipeRedis}, struck.Fault) &&
		s.harmOf(struck) == strands
}

func (s *session) harmOf(struck Event) harm {
	if struck.Host != "" && struck.Host != s.owner.Host {
		return harmless
	}
	bucketIsHarmed := s.faults.has(BucketFaults...)
	switch struck.Fault {
	case LoseHost:
		return destroys
	case KillGuest:
		if s.sandbox {
			return destroys
		}
		return crashes
	case PanicGuest, Reboot, Restart:
		return crashes
	case KillHost, KillHostForLong, KillHostInPause, StopHostInOutage, FreezeHost, CutOffHost:
		return strands
	case StopHost:
		if bucketIsHarmed {
			return strands
		}
		return cuts
	case RestartRedis, WipeRedis:
		if bucketIsHarmed {
			return strands // no host can renew its lease
		}
	case SlowBucket, FailBucket, StallBucket, FillDisk:
		return delays
	}
	return harmless
}

// checkGenerations wants a fault that explains the end of each generation.
func (s *session) checkGenerations() {
	for i := 1; i < len(s.records); i++ {
		last, next := s.records[i-1], s.records[i]
		if next.Generation > last.Generation && s.faults.harm[last.Generation] < crashes {
			s.report(Interrupted, "left generation %d as %s (%s), and no fault explains that",
				last.Generation, last.State, last.Reason)
		}
	}
}
