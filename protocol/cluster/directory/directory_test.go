package directory

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/berth-sh/berth/protocol"
)

const (
	brief = time.Millisecond // a ttl that tests wait out
	long  = time.Hour        // one that they never see the end of
)

func TestMain(m *testing.M) {
	// go-redis's redialler sleeps for up to a second before it sees that its client is closed.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

var suite = map[string]func(*testing.T, Directory){
	"ListsHostsByID":          testListsHostsByID,
	"HostsExpire":             testHostsExpire,
	"LeaseHasOneHolder":       testLeaseHasOneHolder,
	"LeasesExpire":            testLeasesExpire,
	"RacingClaimsAgree":       testRacingClaimsAgree,
	"KeepsTheLatestChange":    testKeepsTheLatestChange,
	"TellsEveryWatcher":       testTellsEveryWatcher,
	"RefusesInvalidArguments": testRefusesInvalidArguments,
	"StopsWithItsContext":     testStopsWithItsContext,
	"CountersKeepTheirLimits": testCountersKeepTheirLimits,
	"CloseEndsEverything":     testCloseEndsEverything,
}

func TestMemory(t *testing.T) {
	for name, test := range suite {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := NewMemory()
				defer d.Close()
				test(t, d)
			})
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !happened(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func hosts(t *testing.T, d Directory) []Host {
	t.Helper()
	listed, err := d.Hosts(t.Context())
	must(t, err)
	return listed
}

func route(t *testing.T, d Directory, session string) Route {
	t.Helper()
	routes, err := d.Lookup(t.Context(), session)
	must(t, err)
	return routes[0]
}

func wantClaim(t *testing.T, d Directory, session, host string, ttl time.Duration, want string) {
	t.Helper()
	if holder, err := d.Claim(t.Context(), session, host, ttl); err != nil || holder != want {
		t.Fatalf("Claim(%s, %s) = %q, %v; want %q", session, host, holder, err, want)
	}
}

func wantRenew(t *testing.T, d Directory, session, host string, ttl time.Duration, want bool) {
	t.Helper()
	if renewed, err := d.Renew(t.Context(), session, host, ttl); err != nil || renewed != want {
		t.Fatalf("Renew(%s, %s) = %v, %v; want %v", session, host, renewed, err, want)
	}
}

// watcher records what Watch sees until the test ends.
type watcher struct {
	done chan struct{}
	mu   sync.Mutex
	seen []Change
}

func watch(t *testing.T, d Directory) *watcher {
	w := &watcher{done: make(chan struct{})}
	go func() {
		defer close(w.done)
		d.Watch(t.Context(), func(change Change) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.seen = append(w.seen, change)
		})
	}()
	t.Cleanup(func() { <-w.done })
	return w
}

func (w *watcher) of(session string) []Change {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.seen), func(c Change) bool { return c.Session != session })
}

// await publishes a change of session until the watcher has seen one.
func (w *watcher) await(t *testing.T, d Directory, session string) {
	t.Helper()
	eventually(t, "the watcher sees "+session, func() bool {
		return d.Publish(t.Context(), Change{Session: session}) == nil && len(w.of(session)) > 0
	})
}

func testListsHostsByID(t *testing.T, d Directory) {
	a := Host{ID: "a", Name: "é \"one\"", URL: "http://127.0.0.1:1", FreeMiB: 512}
	a.Runtimes = []protocol.HostRuntime{{Platform: "qemu", Isolation: protocol.IsolationMicroVM, WakeOnly: true}}
	b, c := Host{ID: "b"}, Host{ID: "c", Draining: true}
	for _, host := range []Host{c, {ID: "a", Name: "outdated"}, b, a, a} {
		must(t, d.Announce(t.Context(), host, long))
	}
	if got := hosts(t, d); !reflect.DeepEqual(got, []Host{a, b, c}) {
		t.Errorf("got %v", got)
	}
	must(t, d.Withdraw(t.Context(), "b"))
	must(t, d.Withdraw(t.Context(), "b"))
	if got := hosts(t, d); !reflect.DeepEqual(got, []Host{a, c}) {
		t.Errorf("after a withdrawal, got %v", got)
	}
}

func testHostsExpire(t *testing.T, d Directory) {
	must(t, d.Announce(t.Context(), Host{ID: "alive"}, 20*brief))
	must(t, d.Announce(t.Context(), Host{ID: "alive"}, long))
	must(t, d.Announce(t.Context(), Host{ID: "dead"}, 30*brief))
	eventually(t, "only the live host is listed", func() bool {
		return reflect.DeepEqual(hosts(t, d), []Host{{ID: "alive"}})
	})
}

func testLeaseHasOneHolder(t *testing.T, d Directory) {
	wantRenew(t, d, "s", "a", long, false)
	wantClaim(t, d, "s", "b", long, "b")
	wantClaim(t, d, "s", "b", long, "b")
	wantClaim(t, d, "s", "a", brief, "b")
	wantRenew(t, d, "s", "a", brief, false)
	must(t, d.Release(t.Context(), "s", "a"))
	wantRenew(t, d, "s", "b", long, true)
	must(t, d.Release(t.Context(), "s", "b"))
	must(t, d.Release(t.Context(), "s", "b"))
	wantRenew(t, d, "s", "b", long, false)
	wantClaim(t, d, "s", "a", long, "a")
}

func testLeasesExpire(t *testing.T, d Directory) {
	wantClaim(t, d, "kept", "a", long, "a")
	wantClaim(t, d, "kept", "b", brief, "a")
	wantClaim(t, d, "claimed", "a", long, "a")
	wantClaim(t, d, "claimed", "a", brief, "a")
	wantClaim(t, d, "renewed", "a", long, "a")
	wantRenew(t, d, "renewed", "a", brief, true)
	for _, session := range []string{"claimed", "renewed"} {
		eventually(t, session+" is free", func() bool { return route(t, d, session) == Route{} })
		wantRenew(t, d, session, "a", long, false)
		wantClaim(t, d, session, "b", long, "b")
	}
	wantRenew(t, d, "kept", "a", long, true)
}

func testRacingClaimsAgree(t *testing.T, d Directory) {
	holders := make([]string, 16)
	var racers sync.WaitGroup
	for i := range holders {
		racers.Go(func() {
			var err error
			holders[i], err = d.Claim(t.Context(), "s", fmt.Sprint("host", i), long)
			if err != nil {
				t.Error(err)
			}
		})
	}
	racers.Wait()
	if got := slices.Compact(holders); len(got) != 1 || got[0] != route(t, d, "s").Holder {
		t.Errorf("the claims gave %q", got)
	}
}

func testKeepsTheLatestChange(t *testing.T, d Directory) {
	latest := Change{Session: "s", Revision: 10, Host: "b", Kind: "qemu"}
	huge := Change{Session: "}odd {id", Revision: math.MaxInt64}
	for _, change := range []Change{
		{Session: "s", Revision: 2}, {Session: "s", Revision: 10}, latest, {Session: "s", Revision: 9},
		huge, {Session: huge.Session, Revision: math.MaxInt64 - 1},
	} {
		must(t, d.Publish(t.Context(), change))
	}
	wantClaim(t, d, "s", "a", long, "a")
	wantClaim(t, d, "leased", "c", long, "c")
	got, err := d.Lookup(t.Context(), "unknown", "s", huge.Session, "", "leased")
	must(t, err)
	if want := []Route{{}, {Holder: "a", Change: latest}, {Change: huge}, {}, {Holder: "c"}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got, err := d.Lookup(t.Context()); err != nil || len(got) != 0 {
		t.Errorf("an empty lookup gave %v, %v", got, err)
	}
}

func testTellsEveryWatcher(t *testing.T, d Directory) {
	watchers := []*watcher{watch(t, d), watch(t, d)}
	for _, w := range watchers {
		w.await(t, d, "first")
	}
	var want []Change
	for revision := range int64(50) {
		want = append(want, Change{Session: "s", Revision: revision, Host: "a", Kind: "qemu"})
		must(t, d.Publish(t.Context(), want[revision]))
	}
	for _, w := range watchers {
		// In a Redis Cluster another session's change may overtake these, so none can mark their end.
		eventually(t, "every change is seen", func() bool { return len(w.of("s")) >= len(want) })
		if got := w.of("s"); !slices.Equal(got, want) {
			t.Errorf("saw %v, want %v", got, want)
		}
	}
}

func testRefusesInvalidArguments(t *testing.T, d Directory) {
	ctx := t.Context()
	claim := func(session, host string, ttl time.Duration) error {
		_, err := d.Claim(ctx, session, host, ttl)
		return err
	}
	_, renewErr := d.Renew(ctx, "s", "", long)
	for i, err := range []error{
		claim("", "a", long), claim("s", "", long), claim("s", "a", 0),
		claim(strings.Repeat("s", maxIDBytes+1), "a", long),
		renewErr, d.Announce(ctx, Host{}, long), d.Announce(ctx, Host{ID: "a"}, -long),
		d.Publish(ctx, Change{}), d.Publish(ctx, Change{Session: "s", Revision: -1}),
	} {
		if err == nil || !strings.Contains(err.Error(), " must ") {
			t.Errorf("call %d: got %v, want a broken rule", i, err)
		}
	}
}

func testStopsWithItsContext(t *testing.T, d Directory) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := d.Claim(ctx, "s", "a", long); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want context.Canceled", err)
	}
	wantClaim(t, d, "s", "b", long, "b")
}

func testCloseEndsEverything(t *testing.T, d Directory) {
	w := watch(t, d)
	w.await(t, d, "s")
	must(t, d.Close())
	must(t, d.Close())
	<-w.done
	if _, err := d.Lookup(t.Context(), "s"); err == nil {
		t.Error("a closed directory answered")
	}
}
