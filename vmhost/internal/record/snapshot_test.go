//go:build linux

package record

import (
	"slices"
	"testing"
)

func TestSnapshotNamesPassOverRewrittenPacks(t *testing.T) {
	s, want := newStore(t), []string{"a", "b", "z"}
	for _, name := range want {
		must(t, s.AddSnapshot(t.Context(), Snapshot{Tenant: "acme", Name: name}))
		for _, object := range []string{"/machine/manifests/x", "/machine/packs/x"} {
			must(t, s.Bucket.Put(t.Context(), snapshotPrefix("acme")+name+object, nil))
		}
	}
	first, err := s.SnapshotNames(t.Context(), "acme", "", 2)
	must(t, err)
	rest, err := s.SnapshotNames(t.Context(), "acme", first[len(first)-1], 2)
	if must(t, err); len(first) != 2 || !slices.Equal(append(first, rest...), want) {
		t.Errorf("the pages are %q and %q", first, rest)
	}
}
