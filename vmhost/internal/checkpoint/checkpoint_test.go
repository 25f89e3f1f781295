package checkpoint

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// frozen is a machine with one part, whose save then fails with err.
func frozen(state []byte, err error) Machine {
	return Machine{Save: func(_ context.Context, to runtime.PartWriter) error {
		return errors.Join(to.Part("state", int64(len(state)), nil)(0, state), err)
	}}
}

func noProcesses(_ context.Context, to *snapshot.Writer) (*snapshot.Manifest, error) {
	return to.Commit(nil)
}

// newStore also returns a function that lists what is stored of the record's session.
func newStore(t *testing.T, r record.Record) (*Store, func() []string) {
	b, err := bucket.Open(t.Context(), t.TempDir())
	must(t, err)
	snapshots, err := snapshot.Open(t.Context(), b, bytes.Repeat([]byte{1}, 32))
	must(t, err)
	s := NewStore(snapshots, r.Tenant, slog.New(slog.DiscardHandler))
	return s, func() []string {
		s.Wait()
		keys, err := b.List(t.Context(), r.Prefix(), "", 100)
		must(t, err)
		return keys
	}
}

func commit(t *testing.T, s *Store, r *record.Record, state []byte) Saved {
	t.Helper()
	saved, err := s.Save(t.Context(), *r, frozen(state, nil), noProcesses)
	must(t, err)
	saved.Apply(r, time.Now())
	s.Supersede(t.Context(), *r)
	return saved
}

func TestACheckpointGoesOnlyWhenNothingCanNameIt(t *testing.T) {
	r := record.Record{Tenant: "tenant", ID: "s"}
	s, keys := newStore(t, r)
	checkpoint := func(state string) string { return string(commit(t, s, &r, []byte(state)).Machine.Ref()) }
	replaced, forked := checkpoint("first"), checkpoint("second")
	r.Shared = true
	s.Share()
	afterFork, last := checkpoint("third"), checkpoint("fourth")
	got := keys()
	for ref, want := range map[string]bool{replaced: false, forked: true, afterFork: false, last: true} {
		if slices.Contains(got, ref) != want {
			t.Errorf("whether the bucket has %s is not %t: it has %v", ref, want, got)
		}
	}
}

func TestARetryKeepsWhatWasUploadedAndLeavesNothingOver(t *testing.T) {
	r := record.Record{Tenant: "tenant", ID: "s"}
	s, keys := newStore(t, r)
	state := make([]byte, 1<<20)
	rand.Read(state)
	// The record comes to name neither attempt.
	for _, attempted := range [][]byte{[]byte("another state"), state} {
		_, err := s.Save(t.Context(), r, frozen(attempted, nil), noProcesses)
		must(t, err)
	}
	broken := errors.New("broken")
	if _, err := s.Save(t.Context(), r, frozen(state, broken), noProcesses); !errors.Is(err, broken) {
		t.Fatalf("a broken machine gave %v", err)
	}

	saved := commit(t, s, &r, state)
	if saved.Added > 16<<10 {
		t.Errorf("the retry uploaded %d bytes", saved.Added)
	}
	const manifests = 2
	whole, err := saved.Machine.Whole(t.Context())
	if got := keys(); err != nil || !whole || len(got) != manifests+len(saved.Machine.Packs) {
		t.Errorf("the bucket has %v for the packs %v: %v", got, saved.Machine.Packs, err)
	}
}

func TestWhenACheckpointIsDue(t *testing.T) {
	const second = time.Second
	wrote := Need{Wrote: true, Interval: 300 * second, Within: 15 * second}
	worked := Need{Worked: true, Interval: 300 * second, Within: 15 * second}
	start := time.Now()
	for name, c := range map[string]struct {
		after, stall time.Duration
		need         Need
		want         bool
	}{
		"written just now":           {after: 9 * second, need: wrote},
		"written":                    {after: 10 * second, stall: 200 * time.Millisecond, need: wrote, want: true},
		"too costly so far":          {after: 49 * second, stall: second, need: wrote},
		"costly, and late enough":    {after: 50 * second, stall: second, need: wrote, want: true},
		"costly, at the interval":    {after: 300 * second, stall: 20 * second, need: wrote, want: true},
		"worked, early":              {after: 299 * second, need: worked},
		"worked":                     {after: 300 * second, need: worked, want: true},
		"did nothing":                {after: time.Hour, need: Need{Interval: second, Within: second}},
		"never":                      {after: time.Hour, need: Need{Wrote: true, Within: second}},
		"no sooner for having files": {after: 299 * second, need: Need{Wrote: true, Interval: 300 * second}},
	} {
		if got := (Schedule{Last: start, Stall: c.stall}).Due(start.Add(c.after), c.need); got != c.want {
			t.Errorf("%s: due is %t", name, got)
		}
	}
}
