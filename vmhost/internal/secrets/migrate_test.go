package secrets

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/mask"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

func TestOldCopiesLearnTheValuesOfTheirWholeLine(t *testing.T) {
	ctx, now := t.Context(), time.Now()
	b, err := bucket.Open(ctx, t.TempDir())
	must(t, err)
	keys, err := snapshot.Open(ctx, b, bytes.Repeat([]byte{1}, 32))
	must(t, err)
	records := record.Store{Bucket: b}
	vault, err := keys.Tenant(ctx, "tenant")
	must(t, err)
	store := func(r record.Record, value string) string {
		r.Tenant, r.ID, r.CreatedAt = "tenant", record.NewID("tenant", cluster.Owner{}, ""), now
		if value != "" {
			Set{Secrets: Named{"KEY": {Given: protocol.Secret{Value: value}}}}.Seal(vault, &r)
		}
		must(t, records.Enlist(ctx, r))
		_, err := records.Swap(ctx, r)
		must(t, err)
		return r.ID
	}
	stored := func(id string) Set {
		r, err := records.Get(ctx, "tenant", id)
		must(t, err)
		set, err := Unseal(vault, r)
		must(t, err)
		return set
	}
	first := store(record.Record{}, "first\nvalue")
	deleted := store(record.Record{Parent: first, State: protocol.StateTerminated}, "")
	fork := store(record.Record{Parent: deleted}, "fork's")
	for name, at := range map[string]time.Time{"kept": now.Add(-time.Hour), "reused": now.Add(time.Hour)} {
		must(t, records.AddSnapshot(ctx, record.Snapshot{Tenant: "tenant", Name: name, Session: fork, CreatedAt: at}))
	}
	started := store(record.Record{Snapshot: "kept"}, "own")
	unrelated := store(record.Record{Snapshot: "reused"}, "own")
	orphan := store(record.Record{Snapshot: "gone"}, "own")
	damaged := store(record.Record{}, "own")
	must(t, records.Bucket.Put(ctx, "tenants/tenant/sessions/"+damaged+"/record", []byte("garbage")))

	for range 2 {
		must(t, MigrateMasks(ctx, records, keys))
	}
	for id, want := range map[string][]string{first: nil, fork: {"first\nvalue"}, started: {"first\nvalue", "fork's"},
		unrelated: nil, orphan: nil} {
		if p := stored(id); !slices.Equal(p.Inherited.Unsure, want) || len(p.Secrets) != 1 {
			t.Errorf("got %+v, want %q inherited", p, want)
		}
	}
	p := stored(fork)
	if !masksOutput(p, "first\r\nvalue") {
		t.Error("a terminal shows a value of two lines")
	}
	if passed := p.Masks().Write(new(mask.Stream), []byte("firs")); string(passed) != "firs" {
		t.Error("output waits for the rest of a value that may be later than the fork")
	}
}
