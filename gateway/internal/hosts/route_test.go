package hosts

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-sh/berth/gateway/internal/placement"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/directory"
)

// flakyDirectory is a directory that can be away.
type flakyDirectory struct {
	directory.Directory
	away     atomic.Bool
	listings atomic.Int32
}

func (f *flakyDirectory) Hosts(ctx context.Context) ([]directory.Host, error) {
	f.listings.Add(1)
	if f.away.Load() {
		return nil, errors.New("away")
	}
	return f.Directory.Hosts(ctx)
}

// listed returns a way to hosts that are each named by a letter, and full if it is a capital.
func listed(t *testing.T, names string) (*Hosts, *flakyDirectory) {
	d := &flakyDirectory{Directory: directory.NewMemory()}
	t.Cleanup(func() { _ = d.Close() })
	for _, name := range names {
		err := d.Announce(t.Context(), directory.Host{ID: string(name), FreeMiB: 1, Full: name < 'a'}, time.Hour)
		if err != nil {
			t.Fatal(err)
		}
	}
	h := New(d, nil, nil, slog.New(slog.DiscardHandler))
	go h.Run(t.Context())
	synctest.Wait()
	return h, d
}

// ask routes a request that only the owner takes, and returns the hosts that were asked.
func ask(t *testing.T, h *Hosts, session, owner string, others error) (asked string, err error) {
	err = h.route(t.Context(), session, placement.Want{}, func(host directory.Host) error {
		asked += host.ID
		if host.ID == owner {
			return nil
		}
		return others
	})
	return asked, err
}

func TestAFullClusterRefusesAfterAFewHostsButFindsWhatExists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, _ := listed(t, "ABCDEFz")
		asked, err := ask(t, h, "", "", protocol.ErrNoCapacity.Errorf("full"))
		if asked != "zABC" || !errors.Is(err, protocol.ErrNoCapacity) {
			t.Errorf("asked %s, and got %v", asked, err)
		}
		if asked, err := ask(t, h, "", "F", cluster.ErrMoved); asked != "zABCDEF" || err != nil {
			t.Errorf("for a session on the last host, asked %s, and got %v", asked, err)
		}
	})
}

func TestTheLastKnownHostsServeForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, d := listed(t, "ABC")
		d.away.Store(true)
		blind := protocol.ErrUnavailable.Errorf("the session directory cannot be reached")
		time.Sleep(cacheLife - time.Second)
		for _, want := range []string{"ABC", "C"} {
			if asked, err := ask(t, h, "s", "C", blind); asked != want || err != nil {
				t.Errorf("asked %s, want %s; got %v", asked, want, err)
			}
		}
		time.Sleep(2 * time.Second)
		if asked, err := ask(t, h, "s", "C", blind); asked != "" || !errors.Is(err, protocol.ErrUnavailable) {
			t.Errorf("too late, asked %s, and got %v", asked, err)
		}
		d.away.Store(false)
		if _, err := ask(t, h, "s", "A", blind); err != nil {
			t.Errorf("with the directory back, got %v", err)
		}
	})
}

func TestManyHostsAreNotListedForEachRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, d := listed(t, "abcdefghijklmnop")
		d.listings.Store(0)
		if _, err := ask(t, h, "s", "p", cluster.ErrMoved); err != nil || d.listings.Load() != 0 {
			t.Errorf("got %v, after %d listings", err, d.listings.Load())
		}
		if err := d.Announce(t.Context(), directory.Host{ID: "q"}, time.Hour); err != nil {
			t.Fatal(err)
		}
		if _, err := ask(t, h, "s", "q", cluster.ErrMoved); err != nil {
			t.Errorf("for a session on a new host, got %v", err)
		}
	})
}
