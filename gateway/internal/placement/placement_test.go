package placement

import (
	"math/rand/v2"
	"testing"

	"github.com/berth-sh/berth/protocol/cluster/directory"
)

func TestRank(t *testing.T) {
	hosts := []directory.Host{
		{ID: "a", Kind: "qemu", FreeMiB: 100},
		{ID: "b", Kind: "qemu", FreeMiB: 300},
		{ID: "c", Kind: "firecracker", FreeMiB: 900},
		{ID: "d", Kind: "qemu", FreeMiB: 999, Draining: true},
	}
	for name, test := range map[string]struct {
		route directory.Route
		want  string
	}{
		"a new session goes where there is room": {directory.Route{}, "cba"},
		"the holder comes first":                 {directory.Route{Holder: "a"}, "acb"},
		"even while it drains":                   {directory.Route{Holder: "d"}, "dcba"},
		"a holder that is gone is passed over":   {directory.Route{Holder: "z"}, "cba"},
		"a snapshot goes where it can load":      {directory.Route{Change: directory.Change{Kind: "qemu"}}, "bac"},
		"and first where it last ran": {
			directory.Route{Change: directory.Change{Kind: "qemu", Host: "a"}}, "abc",
		},
	} {
		got := ""
		for _, host := range Rank(hosts, test.route, func() float64 { return 1 }) {
			got += host.ID
		}
		if got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestNewSessionsSpreadByFreeMemory(t *testing.T) {
	hosts := []directory.Host{
		{ID: "full", FreeMiB: 900, Full: true}, {ID: "small", FreeMiB: 1000}, {ID: "large", FreeMiB: 3000},
	}
	lot, chosen := rand.New(rand.NewPCG(1, 2)).ExpFloat64, map[string]int{}
	for range 1000 {
		chosen[Rank(hosts, directory.Route{}, lot)[0].ID]++
	}
	if chosen["full"] != 0 || chosen["small"] < 200 || chosen["small"] > 300 {
		t.Errorf("got %v", chosen)
	}
}
