// Package placement decides which host a request goes to.
package placement

import (
	"cmp"
	"slices"

	"github.com/berth-sh/berth/protocol/cluster/directory"
)

// Rank returns the hosts to try for a session, best first. The zero route is a new session.
//
// The holder of the lease comes first, even while it drains. Then come hosts that
// can load the session's snapshot, the one that last ran it ahead of the rest.
// Those with room are drawn at random, each as likely as it has memory free: listings
// lag, so requests that all took the emptiest would swamp it. The full come last.
//
// random returns exponentially distributed numbers.
func Rank(hosts []directory.Host, route directory.Route, random func() float64) []directory.Host {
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
			first(a.Kind == route.Change.Kind, b.Kind == route.Change.Kind),
			first(a.ID == route.Change.Host, b.ID == route.Change.Host),
			first(!a.Full, !b.Full),
			cmp.Compare(drawn[a.ID], drawn[b.ID]),
			cmp.Compare(b.FreeMiB, a.FreeMiB),
		)
	})
	return ranked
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
