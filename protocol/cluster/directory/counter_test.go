package directory

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func testCountersKeepTheirLimits(t *testing.T, d Directory) {
	of := func(subject string) []Counter { return Counters("running", subject, 3, 2) }
	take := func(tenant, subject string, ttl time.Duration, want int, members ...string) {
		t.Helper()
		if full, err := d.Take(t.Context(), tenant, of(subject), ttl, members...); err != nil || full != want {
			t.Fatalf("%s taking %v: got %d and %v, want %d", subject, members, full, err, want)
		}
	}
	take("t", "ann", long, 1, "a", "b", "c") // all or none
	take("t", "ann", long, -1, "a", "b")
	take("t", "ann", long, -1, "a") // it counts once
	take("t", "ann", long, 1, "c")
	take("t", "bob", long, -1, "d")
	take("t", "bob", long, 0, "e")
	take("other", "ann", long, -1, "c")
	if err := d.Give(t.Context(), "t", of("ann"), "a"); err != nil {
		t.Fatal(err)
	}
	take("t", "bob", brief, -1, "e")
	time.Sleep(5 * brief)
	if n, err := d.Count(t.Context(), "t", "running"); n != 2 || err != nil {
		t.Errorf("after one was given back and one ran out, the count is %d (%v)", n, err)
	}

	var taken atomic.Int32
	var racers sync.WaitGroup
	for i := range 30 {
		racers.Go(func() {
			full, err := d.Take(t.Context(), "race", of(fmt.Sprint(i)), long, fmt.Sprint(i))
			if full < 0 && err == nil {
				taken.Add(1)
			}
		})
	}
	racers.Wait()
	if taken.Load() != 3 {
		t.Errorf("%d racers got one of 3 places", taken.Load())
	}
}
