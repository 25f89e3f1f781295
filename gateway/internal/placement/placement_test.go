package placement

import (
	"math/rand/v2"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/directory"
)

func TestRank(t *testing.T) {
	hosts := []directory.Host{
		{ID: "a", Runtimes: []protocol.HostRuntime{{Platform: "qemu"}}, FreeMiB: 100},
		{ID: "b", Runtimes: []protocol.HostRuntime{{Platform: "qemu"}}, FreeMiB: 300},
		{ID: "c", Runtimes: []protocol.HostRuntime{{Platform: "firecracker"}}, FreeMiB: 900},
		{ID: "d", Runtimes: []protocol.HostRuntime{{Platform: "qemu"}}, FreeMiB: 999, Draining: true},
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
		for _, host := range Rank(hosts, Want{Route: test.route}, func() float64 { return 1 }) {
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
		chosen[Rank(hosts, Want{New: true}, lot)[0].ID]++
	}
	if chosen["full"] != 0 || chosen["small"] < 200 || chosen["small"] > 300 {
		t.Errorf("got %v", chosen)
	}
}

func TestRankFollowsTheRuntimesOnOffer(t *testing.T) {
	const microVM, gVisor = protocol.IsolationMicroVM, protocol.IsolationGVisor
	kvm := protocol.HostRuntime{Platform: "kvm", Isolation: microVM, Accelerator: "kvm"}
	systrap := protocol.HostRuntime{Platform: "systrap", Isolation: gVisor, Accelerator: "systrap"}
	emulation := protocol.HostRuntime{Platform: "emulation", Isolation: microVM, Accelerator: "emulated"}
	unagreed := emulation
	unagreed.WakeOnly = true
	hosts := []directory.Host{
		{ID: "w", FreeMiB: 500, Runtimes: []protocol.HostRuntime{unagreed}},
		{ID: "e", FreeMiB: 400, Runtimes: []protocol.HostRuntime{emulation}},
		{ID: "g", FreeMiB: 300, Runtimes: []protocol.HostRuntime{systrap, unagreed}},
		{ID: "k", FreeMiB: 200, Runtimes: []protocol.HostRuntime{kvm, systrap}},
		{ID: "f", FreeMiB: 100, Runtimes: []protocol.HostRuntime{kvm}, Full: true},
	}
	stored := func(kind string) Want { return Want{Route: directory.Route{Change: directory.Change{Kind: kind}}} }
	for name, test := range map[string]struct {
		want  Want
		order string
	}{
		"the best on offer that has room": {Want{New: true}, "kgefw"},
		"a microVM":                       {Want{New: true, Isolation: microVM}, "kefwg"},
		"gVisor":                          {Want{New: true, Isolation: gVisor}, "gkwef"},
		"a wake needs no consent":         {stored("emulation"), "wegkf"},
		"nor the host's default runtime":  {stored("systrap"), "gkwef"},
		"other requests go by room alone": {Want{}, "wegkf"},
	} {
		got := ""
		for _, host := range Rank(hosts, test.want, func() float64 { return 1 }) {
			got += host.ID
		}
		if got != test.order {
			t.Errorf("%s: got %s, want %s", name, got, test.order)
		}
	}
}
