//go:build linux

package hostdisk

import (
	"errors"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

const gib = 1 << 30

var usual = Rule{Reserve: gib, SharePercent: 50}

func TestWhenAGuestMustWait(t *testing.T) {
	for name, c := range map[string]struct {
		rule    Rule
		space   space
		growing bool
		want    string
	}{
		"plenty":                         {usual, space{50 * gib, 10 * gib, 10 * gib}, true, ""},
		"within its share":               {usual, space{12 * gib, 10 * gib, 10 * gib}, true, ""},
		"past its share":                 {usual, space{10 * gib, 10 * gib, 10 * gib}, true, "its share"},
		"past its share, and quiet":      {usual, space{10 * gib, 10 * gib, 10 * gib}, false, ""},
		"a neighbour of that":            {usual, space{10 * gib, gib, gib}, true, ""},
		"no room to be saved":            {usual, space{12 * gib, 6 * gib, 12 * gib}, true, "its share"},
		"with no share":                  {Rule{gib, 100}, space{2 * gib, 100 * gib, 100 * gib}, true, ""},
		"into the reserve":               {usual, space{gib / 2, 0, 0}, true, "disk is full"},
		"into the reserve, and quiet":    {usual, space{gib / 2, 0, 0}, false, ""},
		"next to no room, if it's quiet": {usual, space{gib / 10, 0, 0}, false, "disk is full"},
	} {
		err := c.rule.mayRun(c.space, c.growing)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestOnlyTheGrowingGuestsOfAGreedyTenantWait(t *testing.T) {
	g := &Guard{Rule: usual, Stored: func(tenant string) int64 { return map[string]int64{"greedy": 4 * gib}[tenant] }}
	var grown int64
	var told int
	watch := func(tenant string, files func() int64) *Machine {
		return g.Watch(tenant, 0, func() Use { return Use{Files: files()} }, func(*Machine) { told++ })
	}
	growing := watch("greedy", func() int64 { return grown })
	quiet := watch("greedy", func() int64 { return gib })
	neighbour := watch("modest", func() int64 { return grown / 8 })
	g.measure()
	grown = 2 * gib
	g.measure()
	g.judge(10*gib, 20*gib)
	if !errors.Is(growing.Wait(), protocol.ErrHostDiskFull) || quiet.Wait() != nil || neighbour.Wait() != nil {
		t.Fatalf("they were told %v, %v and %v", growing.Wait(), quiet.Wait(), neighbour.Wait())
	}

	// Standing still is not what ends the wait.
	g.measure()
	g.judge(10*gib, 20*gib)
	if growing.Wait() == nil {
		t.Error("the guest went on with no more room")
	}
	g.judge(22*gib, 8*gib)
	if growing.Wait() != nil || told != 2 {
		t.Errorf("with room, and after %d calls, it is told %v", told, growing.Wait())
	}
}

func TestAReprieveEndsShortOfAllTheRoom(t *testing.T) {
	g := &Guard{Rule: Rule{SharePercent: 50}, Dir: t.TempDir()}
	free, _ := g.room()
	for files, wantReprieved := range map[int64]bool{free / 2: true, free: false} {
		var grown int64
		m := g.Watch("tenant", 0, func() Use { return Use{Files: grown} }, func(*Machine) {})
		g.measure()
		grown = files
		g.measure()
		g.judge(free, free)
		waited := m.Wait() != nil
		m.Reprieve()
		if !waited || (m.Wait() == nil) != wantReprieved {
			t.Errorf("with %d of %d bytes it waited (%t), and then was told %v", files, free, waited, m.Wait())
		}
		m.Close()
	}
}

func TestLoadingWhatAMachineBringsIsNotGrowth(t *testing.T) {
	var g Guard
	var files int64
	m := g.Watch("tenant", 100<<20, func() Use { return Use{Files: files} }, func(*Machine) {})
	for _, mib := range []int64{10, 70, 100, 110} {
		files = mib << 20
		if g.measure(); m.growing != (mib > 100) {
			t.Errorf("at %d MiB, growing is %t", mib, m.growing)
		}
	}
}
