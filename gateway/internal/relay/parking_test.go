package relay

import (
	"context"
	"errors"
	"log/slog"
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
}

func (h *harmed) Lookup(ctx context.Context, sessions ...string) ([]directory.Route, error) {
	if h.away.Load() {
		return nil, errors.New("away")
	} else if h.wiped.Load() {
		return make([]directory.Route, len(sessions)), nil
	}
	return h.Directory.Lookup(ctx, sessions...)
}

func TestAParkedRelayWakesWhenNewsMayHaveBeenLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &harmed{Directory: directory.NewMemory()}
		defer d.Close()
		p, wake := NewParking(d, slog.New(slog.DiscardHandler)), make(chan struct{}, 1)
		go p.Run(t.Context())
		defer p.park(t.Context(), "s", 7, wake)()
		want := func(when string, woken bool) {
			t.Helper()
			time.Sleep(2*recheckEvery + time.Second)
			if got := len(wake) > 0; got != woken {
				t.Fatalf("%s, woken is %t", when, got)
			} else if got {
				<-wake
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
