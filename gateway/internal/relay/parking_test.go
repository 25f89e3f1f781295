package relay

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-sh/berth/protocol/cluster/directory"
)

// harmed is a directory whose lookups can fail, or find nothing.
type harmed struct {
	directory.Directory
	away, wiped atomic.Bool
	asked       atomic.Int64 // about so many sessions
}

func (h *harmed) Lookup(ctx context.Context, sessions ...string) ([]directory.Route, error) {
	h.asked.Add(int64(len(sessions)))
	if h.away.Load() {
		return nil, errors.New("away")
	}
	if h.wiped.Load() {
		return make([]directory.Route, len(sessions)), nil
	}
	return h.Directory.Lookup(ctx, sessions...)
}

// answered reports whether the trigger has fired, and clears it.
func (b *trigger) answered() bool {
	defer b.clear()
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.fired
}

func TestAParkedRelayWakesWhenNewsMayHaveBeenLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &harmed{Directory: directory.NewMemory()}
		defer d.Close()
		p, wake := NewParking(d, slog.New(slog.DiscardHandler)), new(trigger)
		go p.Run(t.Context())
		defer p.park(t.Context(), "s", 7, wake)()
		want := func(when string, woken bool) {
			t.Helper()
			time.Sleep(2*recheckEvery + time.Second)
			if got := wake.answered(); got != woken {
				t.Fatalf("%s, woken is %t", when, got)
			}
		}
		want("though the directory had never heard of the session", false)
		d.away.Store(true)
		want("during an outage", false)
		d.away.Store(false)
		want("after it", true)
		want("later", false)
		d.wiped.Store(true)
		want("after a wipe", true)
	})
}

func TestManySleepersAreCheckedInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &harmed{Directory: directory.NewMemory()}
		defer d.Close()
		p, bells := NewParking(d, slog.New(slog.DiscardHandler)), make([]trigger, recheckMost+1)
		for i := range bells {
			p.park(t.Context(), strconv.Itoa(i), 1, &bells[i])
			// Nobody listens yet.
			if err := d.Publish(t.Context(), directory.Change{Session: strconv.Itoa(i), Revision: 2}); err != nil {
				t.Fatal(err)
			}
		}
		d.asked.Store(0)
		go p.Run(t.Context())
		for _, want := range []int{recheckMost, 1} {
			time.Sleep(recheckEvery + time.Second)
			woken := 0
			for i := range bells {
				if bells[i].answered() {
					woken++
				}
			}
			if asked := int(d.asked.Swap(0)); woken != want || asked != want {
				t.Fatalf("asked about %d and woke %d, want %d", asked, woken, want)
			}
		}
	})
}
