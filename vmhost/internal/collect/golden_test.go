//go:build linux

package collect

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/golden"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

func TestGoldenFindings(t *testing.T) {
	golden.Each(t, func(t *testing.T, g golden.Bucket) {
		fork, err := record.Store{Bucket: g}.Get(t.Context(), golden.Tenant, g.Fork)
		must(t, err)
		now := func() time.Time { return fork.StoredAt }
		c := &collector{Environment: Environment{Bucket: g}, grace: grace, now: now}
		f, err := c.loadFindings(t.Context(), golden.Tenant)
		must(t, err)
		blank, err := g.List(t.Context(), tenantPrefix(golden.Tenant)+"blank-volumes/", "", 10)
		must(t, err)
		if len(blank) != 2 || !slices.Equal(slices.Sorted(maps.Keys(f.Unused)), blank) {
			t.Errorf("the scan found %v unused, want the volume's first manifest and pack: %q", f.Unused, blank)
		}
	})
}

func TestGoldenRootsAndHandoverKeepTheParentsManifests(t *testing.T) {
	golden.Each(t, func(t *testing.T, g golden.Bucket) {
		parent, err := record.Store{Bucket: g}.Get(t.Context(), golden.Tenant, g.Parent)
		must(t, err)
		want := []snapshot.Ref{parent.Machine, parent.Output, parent.Volumes[0].Data}
		slices.Sort(want)
		wantKept := func(key string, refs []snapshot.Ref) {
			slices.Sort(refs)
			if !slices.Equal(slices.Compact(refs), want) {
				t.Errorf("%s keeps %q, want %q", key, refs, want)
			}
		}

		named := record.Snapshot{Tenant: golden.Tenant, Name: "ready"}
		for _, key := range []string{parent.Prefix() + "record", named.Key()} {
			data, _, err := g.Get(t.Context(), key)
			must(t, err)
			r, err := parseRoot(key, data)
			must(t, err)
			wantKept(key, r.references)
		}

		keys, err := g.List(t.Context(), handoverPrefix(golden.Tenant), "", 10)
		must(t, err)
		if len(keys) != 1 {
			t.Fatalf("the handovers are %q, want the fork's", keys)
		}
		data, _, err := g.Get(t.Context(), keys[0])
		must(t, err)
		var h handover
		must(t, json.Unmarshal(data, &h))
		wantKept(keys[0], h.Manifests)
	})
}
