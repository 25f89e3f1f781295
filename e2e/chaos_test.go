package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/e2e/chaos"
	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
)

// chaosSize is how much each part of the chaos tests does.
type chaosSize struct {
	slots                      int // for sessions, on each of the three hosts
	neighbours, creates, wakes int
	// deathLease is the lease under which a host's death is timed. Zero is the default.
	deathLease time.Duration

	// Storms of that shape, each with new sessions, go on until there have been that many strikes.
	shape   chaos.Shape
	strikes int
	lease   time.Duration
}

// chaosSaveWithin lets some generations end before their first checkpoint, and some after.
const chaosSaveWithin = 3 * time.Second

func chaosLease() time.Duration { return Patience / 30 }

func chaosNumber(t *testing.T, variable string, otherwise uint64) uint64 {
	given := strings.TrimSpace(os.Getenv(variable))
	if given == "" {
		return otherwise
	}
	number, err := strconv.ParseUint(given, 10, 64)
	if err != nil {
		t.Fatalf("%s is a whole number, not %q", variable, given)
	}
	return number
}

func chaosSettings(t *testing.T) (size chaosSize, seed uint64) {
	size = chaosSize{
		slots: 3, neighbours: 4, creates: 40, wakes: 20, deathLease: chaosLease(),
		shape: chaos.Shape{Sessions: 2, Decks: 1}, strikes: 1, lease: chaosLease() * 2 / 3,
	}
	switch name := strings.TrimSpace(os.Getenv("BERTH_CHAOS")); name {
	case "", "small":
		size.shape.Without = []chaos.Fault{chaos.LoseHost}
	case "full":
		size = chaosSize{
			slots: 17, neighbours: 50, creates: 500, wakes: 100,
			shape: chaos.Shape{Sessions: 4, Decks: 1, Kills: 1}, strikes: 60, lease: chaosLease(),
		}
	case "long":
		size.slots, size.strikes, size.lease = 8, 1000, chaosLease()/2
		size.shape = chaos.Shape{Sessions: 6, Decks: 12, Kills: 8}
	default:
		t.Fatalf("BERTH_CHAOS is small, full or long, not %q", name)
	}
	size.strikes = int(chaosNumber(t, "BERTH_CHAOS_STRIKES", uint64(size.strikes)))
	seed = chaosNumber(t, "BERTH_CHAOS_SEED", uint64(rand.Uint32()))
	t.Logf("BERTH_CHAOS_SEED=%d", seed)
	return size, seed
}

func TestChaos(t *testing.T) {
	size, seed := chaosSettings(t)
	c := newChaosCluster(t, newCluster(t), size)

	t.Run("neighbours see nothing of each other", c.testNeighbours)
	t.Run("a rush of creates fills the cluster exactly", c.testRushOfCreates)
	t.Run("a rush of wakes makes one VM", c.testRushOfWakes)
	t.Run("a dead host is noticed unasked", c.testDeadHost)

	t.Run("without the fence the checker fails", func(t *testing.T) {
		c.bucket.unfenced.Store(true)
		wantBreaches(t, c.storm(t, seed, 1, nil), chaos.LiveTwice, chaos.PauseLost)
	})
}

func wantBreaches(t *testing.T, history []chaos.Event, breaches ...chaos.Breach) {
	t.Helper()
	findings := chaos.Check(history)
	for _, finding := range findings {
		t.Log("the checker found", finding)
	}
	for _, want := range breaches {
		if !slices.ContainsFunc(findings, func(f chaos.Finding) bool { return f.Breach == want }) {
			t.Errorf("it did not find %q", want)
		}
	}
}

func TestChaosStorm(t *testing.T) {
	size, seed := chaosSettings(t)
	if Driver() == GVisor {
		size.shape.Without = append(size.shape.Without, chaos.PanicGuest)
	}
	var disks []*Disk
	if os.Geteuid() == 0 {
		disks = []*Disk{SmallDisk(t, chaosDiskMiB), SmallDisk(t, chaosDiskMiB), SmallDisk(t, chaosDiskMiB)}
	} else {
		size.shape.Without = append(size.shape.Without, chaos.FillDisk)
		t.Run("a full disk", func(t *testing.T) { servers.Lacking(t, "root, to mount a small disk") })
	}
	c := newChaosCluster(t, newCluster(t), size, disks...)

	began, strikes := time.Now(), 0
	for ; strikes < size.strikes && !t.Failed(); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			history := c.storm(t, seed, size.shape.Sessions, chaos.Plan(seed, size.shape))
			for _, finding := range chaos.Check(history) {
				t.Error(finding)
			}
			strikes += countEvents(history)[chaos.Struck]
		})
	}
	t.Logf("in %s:\n%s", time.Since(began).Round(time.Second), chaosFigures(c.history.since(0)))
}

func countEvents(history []chaos.Event) map[chaos.Kind]int {
	counts := map[chaos.Kind]int{}
	for _, e := range history {
		counts[e.Kind]++
	}
	return counts
}

// chaosFigures says how much work was done, and how often each fault struck.
func chaosFigures(history []chaos.Event) string {
	counts := countEvents(history)
	text := fmt.Sprintf("%d strikes on %d sessions: %d lines typed, %d uploads, %d lines on connections, "+
		"%d pauses, %d checkpoints, %d new generations, %d kept snapshots, %d gaps",
		counts[chaos.Struck], counts[chaos.Joined], counts[chaos.Typed], counts[chaos.Wrote], counts[chaos.Carried],
		counts[chaos.Paused], counts[chaos.Stood], counts[chaos.Told], counts[chaos.Kept], counts[chaos.Gap])
	faults := map[chaos.Fault]int{}
	for _, e := range history {
		if e.Kind == chaos.Struck {
			faults[e.Fault]++
		}
	}
	for _, fault := range slices.Sorted(maps.Keys(faults)) {
		text += fmt.Sprintf("\n%5d %s", faults[fault], fault)
	}
	return text
}
