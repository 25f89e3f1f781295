package e2e

import (
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/e2e/chaos"
	. "github.com/berth-sh/berth/e2e/harness"
)

// chaosSize is how much each part of TestChaos does.
type chaosSize struct {
	slots                        int // for sessions, on each of the three hosts
	neighbours, creates, wakes   int
	sessions, rounds, roundSteps int // of the storm
	// awake is about how long a session in the storm works between two pauses.
	awake time.Duration
	// deathLease is the lease under which a host's death is timed. Zero is the default.
	deathLease time.Duration
}

func chaosLease() time.Duration { return Patience / 30 }

func chaosSettings(t *testing.T) (size chaosSize, seed uint64) {
	switch name := strings.TrimSpace(os.Getenv("BERTH_CHAOS")); name {
	case "", "small":
		size = chaosSize{3, 4, 40, 20, 2, 1, chaos.FewestSteps, 2 * time.Second, chaosLease()}
	case "full":
		size = chaosSize{17, 50, 500, 100, 4, 2, 7, 2 * time.Second, 0}
	default:
		t.Fatalf("BERTH_CHAOS is small or full, not %q", name)
	}
	given := strings.TrimSpace(os.Getenv("BERTH_CHAOS_SEED"))
	if given == "" {
		return size, uint64(rand.Uint32())
	}
	seed, err := strconv.ParseUint(given, 10, 64)
	if err != nil {
		t.Fatalf("BERTH_CHAOS_SEED is a whole number, not %q", given)
	}
	return size, seed
}

func TestChaos(t *testing.T) {
	size, seed := chaosSettings(t)
	t.Logf("BERTH_CHAOS_SEED=%d", seed)
	c := newChaosCluster(t, size)

	t.Run("neighbours see nothing of each other", c.testNeighbours)
	t.Run("a rush of creates fills the cluster exactly", c.testRushOfCreates)
	t.Run("a rush of wakes makes one VM", c.testRushOfWakes)
	t.Run("a dead host is noticed unasked", c.testDeadHost)

	t.Run("the storm breaks no promise", func(t *testing.T) {
		for _, finding := range c.storm(t, seed, size.sessions, chaos.Plan(seed, size.rounds, size.roundSteps)) {
			t.Error(finding)
		}
	})

	t.Run("without the fence the checker fails", func(t *testing.T) {
		c.bucket.unfenced.Store(true)
		findings := c.storm(t, seed, 1, nil)
		t.Logf("the checker found %q", findings)
		for _, want := range []chaos.Breach{chaos.LiveTwice, chaos.PauseLost} {
			if !slices.ContainsFunc(findings, func(f chaos.Finding) bool { return f.Breach == want }) {
				t.Errorf("it did not find %q", want)
			}
		}
	})
}
