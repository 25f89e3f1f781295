// Package placement decides which host a request goes to.
package placement

import (
	"cmp"
	"slices"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/directory"
)

// Want is what a request needs of a host. Any host suits the zero Want.
type Want struct {
	// Route is that of the request's session, if it has one.
	Route directory.Route
	// New is set for a create or a build, which may ask for an Isolation.
	New       bool
	Isolation protocol.Isolation
}

// Rank returns the hosts to try, best first. Each host has the last word, since only hosts know a tenant's
// settings and a template's needs.
//
// The holder of the lease comes first, even while it drains. Then come hosts that can load the session's snapshot,
// the one that last ran it ahead of the rest, or that offer the isolation that a new one asks for. Those with room
// are taken by the best runtime that they have for it. Equals are drawn at random, each as likely as it has memory
// free: listings lag, so requests that all took the emptiest would swamp it. The full come last.
//
// random returns exponentially distributed numbers.
func Rank(hosts []directory.Host, want Want, random func() float64) []directory.Host {
	route := want.Route
	takesNothing := func(h directory.Host) bool { return h.Draining && h.ID != route.Holder }
	ranked := slices.DeleteFunc(slices.Clone(hosts), takesNothing)
	drawn := make(map[string]float64, len(ranked))
	for _, h := range ranked {
		if !h.Full {
			drawn[h.ID] = random() / float64(max(h.FreeMiB, 1))
		}
	}
	slices.SortStableFunc(ranked, func(a, b directory.Host) int {
		return cmp.Or(
			first(a.ID == route.Holder, b.ID == route.Holder),
			first(loads(a, route.Change.Kind), loads(b, route.Change.Kind)),
			first(want.grade(a) != unsuitable, want.grade(b) != unsuitable),
			first(a.ID == route.Change.Host, b.ID == route.Change.Host),
			first(!a.Full, !b.Full),
			cmp.Compare(want.grade(a), want.grade(b)),
			cmp.Compare(drawn[a.ID], drawn[b.ID]),
			cmp.Compare(b.FreeMiB, a.FreeMiB),
		)
	})
	return ranked
}

func loads(h directory.Host, platform string) bool {
	return slices.ContainsFunc(h.Runtimes, func(r protocol.HostRuntime) bool { return r.Platform == platform })
}

// grade says how good a runtime is for a new session. Less is better.
type grade int

const (
	withKVM grade = iota
	withGVisor
	emulated
	unsuitable
)

// grade returns that of the host's best runtime for the request. Hosts are equal for one that makes nothing new.
func (w Want) grade(h directory.Host) grade {
	best := unsuitable
	for _, r := range h.Runtimes {
		switch {
		case !w.New || r.WakeOnly || w.Isolation != "" && w.Isolation != r.Isolation:
		case r.Accelerator == protocol.AcceleratorKVM:
			best = withKVM
		case r.Accelerator == protocol.AcceleratorEmulated:
			best = min(best, emulated)
		default:
			best = min(best, withGVisor)
		}
	}
	return best
}

func first(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
