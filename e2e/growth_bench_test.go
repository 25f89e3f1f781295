package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/e2e/figures"
	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// BenchmarkGrowth asks the same of two berth ups, whose tenant has 1,000 and 10,000 stored sessions and a quota on
// those.
func BenchmarkGrowth(b *testing.B) {
	type side struct {
		*Up
		sleepers
	}
	var sides []side
	for _, count := range []int{manySleepers, fewSleepers} {
		stored := sleepersOf(b, count)
		sides = append(sides, side{startUp(b, stored.data, "BERTH_QUOTAS_STORED=20000"), stored})
	}
	compare := func(name string, rounds int, measure func(*side) []float64) {
		many, few := func() []float64 { return measure(&sides[0]) }, func() []float64 { return measure(&sides[1]) }
		samples := figures.Interleave(rounds, many, few)
		record(b, figures.Of(name+", with 10,000 stored", "ms", samples[0]).Versus("with 1,000", samples[1]))
	}
	list := func(options client.ListOptions, want int) func(*side) []float64 {
		return func(s *side) []float64 {
			return timed(func() {
				page, err := s.Client.ListSessions(Bounded(b), options)
				if Must(b, err); len(page.Sessions) != want {
					b.Fatalf("the page has %d sessions, want %d", len(page.Sessions), want)
				}
			})
		}
	}
	create := func(s *side) []float64 {
		var id string
		defer func() { Must(b, s.Client.DeleteSession(Bounded(b), id)) }()
		return timed(func() { id = s.Create(b, protocol.CreateRequest{}) })
	}

	compare("The first create, which counts for the quota", 1, create)
	compare("Create", 15, create)
	compare("List a page of 50", 100, list(client.ListOptions{Limit: 50}, 50))
	compare("List with a filter that nothing matches",
		20, list(client.ListOptions{Limit: 1, Metadata: map[string]string{"no": "such"}}, 0))
	compare("Wake", 15, func(s *side) []float64 {
		id := s.ids[0]
		s.ids = s.ids[1:]
		defer s.Pause(b, id)
		return timed(func() {
			session, err := s.Client.ResumeSession(Bounded(b), id)
			if Must(b, err); session.State != protocol.StateRunning {
				b.Fatalf("after a resume the session is %s", session.State)
			}
		})
	})

	// A host scans when it sees fit, so only one runs at a time.
	for _, s := range sides {
		s.Interrupt(b)
	}
	compare("A scan by collection", 2, func(s *side) []float64 {
		const series = `berth_operation_duration_seconds_%s{operation="collection"}`
		u := startUp(b, s.data, withMetrics, "BERTH_COLLECTION_GRACE=1s")
		defer u.Interrupt(b)
		for deadline := time.Now().
			Add(Patience); metric(b, u.Daemon, fmt.Sprintf(series, "count")) == 0; time.Sleep(200 * time.Millisecond) {
			if time.Now().After(deadline) {
				b.Fatal("no scan ended")
			}
		}
		return []float64{
			1000 * metric(b, u.Daemon, fmt.Sprintf(series, "sum")) / metric(b, u.Daemon, fmt.Sprintf(series, "count")),
		}
	})
}

// BenchmarkCreatesAtOnce sends creates to one berth up with no pool: alone, 10 together and 50 together.
func BenchmarkCreatesAtOnce(b *testing.B) {
	u := startUp(b, b.TempDir(), "BERTH_CAPACITY_MIB=65536")
	each := map[int][]float64{}
	burst := func(count int) []float64 {
		ids, waits := make([]string, count), make([]float64, count)
		var group errgroup.Group
		ctx, began := Bounded(b), time.Now()
		for i := range count {
			group.Go(func() error {
				session, err := u.Client.CreateSession(ctx, protocol.CreateRequest{})
				if waits[i] = milliseconds(time.Since(began)); err == nil {
					ids[i] = session.ID
				}
				return err
			})
		}
		Must(b, group.Wait())
		each[count] = append(each[count], slices.Max(waits)/float64(count))
		if machines := len(u.Machines()); machines != count {
			b.Fatalf("%d creates made %d machines", count, machines)
		}
		Box{Site: u.Site, ID: ids[count-1]}.Want(b, "echo $((6*7))", "42")
		for _, id := range ids {
			group.Go(func() error { return u.Client.DeleteSession(ctx, id) })
		}
		Must(b, group.Wait())
		return waits
	}
	burst(1)
	clear(each)
	samples := figures.Interleave(2,
		func() []float64 { return slices.Concat(burst(1), burst(1), burst(1), burst(1)) },
		func() []float64 { return burst(10) },
		func() []float64 { return burst(50) },
	)
	for i, count := range []int{10, 50} {
		name := fmt.Sprintf("%d creates at once: ", count)
		record(b,
			figures.Of(name+"the wait of each", "ms", samples[i+1]).Versus("one alone", samples[0]),
			figures.Of(name+"the whole time, divided among them", "ms", each[count]).Versus("one alone", each[1]),
		)
	}
}
