package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/volume"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// frozen is an instance with one part.
type frozen struct {
	runtime.Instance
	state string
	err   error
}

func (f frozen) Save(_ context.Context, to runtime.PartWriter) error {
	return errors.Join(to.Part("state", int64(len(f.state)), nil)(0, []byte(f.state)), f.err)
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
	volumes := volume.NewStore(b, snapshots, t.TempDir())
	s := &Store{Snapshots: snapshots, Volumes: volumes, Tenant: r.Tenant, Log: slog.New(slog.DiscardHandler)}
	_, err = s.Vault(t.Context())
	must(t, err)
	return s, func() []string {
		s.Wait()
		keys, err := b.List(t.Context(), r.Prefix(), "", 100)
		must(t, err)
		return keys
	}
}

func TestTheLastCheckpointGoesOnlyWhenNothingCanNameIt(t *testing.T) {
	for name, c := range map[string]struct{ shared, doubtful, wantKept bool }{
		"replaced":             {},
		"shared with a fork":   {shared: true, wantKept: true},
		"after a write failed": {doubtful: true, wantKept: true},
	} {
		r := record.Record{Tenant: "tenant", ID: "s", Shared: c.shared}
		s, keys := newStore(t, r)
		checkpoint := func(state string) string {
			saved, err := s.Save(t.Context(), r, Machine{Instance: frozen{state: state}}, noProcesses)
			must(t, err)
			saved.Apply(&r, time.Now())
			s.Supersede(t.Context(), r, saved.Machine, saved.Output)
			return string(r.Machine)
		}
		first := checkpoint("first")
		if c.doubtful {
			s.Forget()
		}
		second := checkpoint("second")
		if got := keys(); slices.Contains(got, first) != c.wantKept || !slices.Contains(got, second) {
			t.Errorf("%s: after %s and %s the bucket has %v", name, first, second, got)
		}
	}
}

func TestAFailedCheckpointLeavesNothing(t *testing.T) {
	r := record.Record{Tenant: "tenant", ID: "s"}
	s, keys := newStore(t, r)
	broken := frozen{state: "half", err: errors.New("broken")}
	_, err := s.Save(t.Context(), r, Machine{Instance: broken}, noProcesses)
	if got := keys(); !errors.Is(err, broken.err) || len(got) > 0 {
		t.Errorf("it gave %v, and left %v", err, got)
	}
}

func TestWhenACheckpointIsDue(t *testing.T) {
	start := time.Now()
	for name, c := range map[string]struct {
		after, interval time.Duration
		streaming       bool
		failedAfter     time.Duration
		want            bool
	}{
		"early":                 {after: 59 * time.Second, interval: time.Minute},
		"on time":               {after: time.Minute, interval: time.Minute, want: true},
		"never":                 {after: time.Hour},
		"during a transfer":     {after: 119 * time.Second, interval: time.Minute, streaming: true},
		"an endless transfer":   {after: 2 * time.Minute, interval: time.Minute, streaming: true, want: true},
		"just after a failure":  {after: 89 * time.Second, interval: time.Minute, failedAfter: time.Minute},
		"a while after failing": {after: 90 * time.Second, interval: time.Minute, failedAfter: time.Minute, want: true},
	} {
		s := Schedule{Last: start}
		if c.failedAfter > 0 {
			s.Failed(start.Add(c.failedAfter), c.interval)
		}
		if got := s.Due(start.Add(c.after), c.interval, c.streaming); got != c.want {
			t.Errorf("%s: due is %t", name, got)
		}
	}
}
