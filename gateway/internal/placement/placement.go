// Package placement decides which host a request goes to.
package placement

import (
	"cmp"
	"slices"

	"github.com/berth-sh/berth/protocol/cluster/directory"
)

// Rank returns the hosts to try for a session, best first. The zero route is a new session.
//
// The holder of the lease comes first, even while it drains. Then come hosts
// that can load the session's snapshot, the one that last ran it ahead of the
// rest, and otherwise those with the most room.
func Rank(hosts []directory.Host, route directory.Route) []directory.Host {
	ranked := slices.DeleteFunc(slices.Clone(hosts), func(h directory.Host) bool { return h.Draining && h.ID != route.Holder })
	slices.SortStableFunc(ranked, func(a, b directory.Host) int {
		return cmp.Or(
			first(a.ID == route.Holder, b.ID == route.Holder),
			first(a.Kind == route.Change.Kind, b.Kind == route.Change.Kind),
			first(a.ID == route.Change.Host, b.ID == route.Change.Host),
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
