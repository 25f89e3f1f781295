package secrets

import (
	"reflect"
	"slices"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/golden"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// goldenValues are those that the parent's guest was given, sorted.
var goldenValues = []string{"a-file", "a-retired-one", "a-variable", "of-a-process"}

func migrateGolden(t *testing.T, g golden.Bucket) {
	if g.Version == 1 {
		must(t, MigrateMasks(t.Context(), record.Store{Bucket: g}, g.Keys))
	}
}

func goldenSet(t *testing.T, g golden.Bucket, id string) Set {
	vault, err := g.Keys.Tenant(t.Context(), golden.Tenant)
	must(t, err)
	r, err := record.Store{Bucket: g}.Get(t.Context(), golden.Tenant, id)
	must(t, err)
	p, err := Unseal(vault, r)
	must(t, err)
	return p
}

func wantGoldenValues(t *testing.T, whose string, p Set) {
	t.Helper()
	got := slices.Concat(p.given(), p.Inherited.Unsure)
	slices.Sort(got)
	if !slices.Equal(got, goldenValues) || p.Env["PLAIN"] != "plain" {
		t.Errorf("%s masks %q, and has the variables %v", whose, got, p.Env)
	}
}

func TestGoldenSecrets(t *testing.T) {
	golden.Each(t, func(t *testing.T, g golden.Bucket) {
		p := goldenSet(t, g, g.Parent)
		want := Named{
			"VARIABLE": {Given: protocol.Secret{Value: "a-variable"}},
			"KEY":      {Given: protocol.Secret{Value: "a-file", File: true, Mode: "440"}},
			"API":      {Given: protocol.Secret{Value: "a-brokered-one", Host: "api.berth.test", Username: "me"}},
		}
		if !reflect.DeepEqual(p.Secrets, want) {
			t.Errorf("the secrets are %#v", p.Secrets)
		}
		wantGoldenValues(t, "the parent", p)
		migrateGolden(t, g)
		wantGoldenValues(t, "the fork", goldenSet(t, g, g.Fork))
	})
}

func TestGoldenSnapshotGivesItsVariablesAndMasks(t *testing.T) {
	golden.Each(t, func(t *testing.T, g golden.Bucket) {
		migrateGolden(t, g)
		must(t, g.Delete(t.Context(), record.Record{Tenant: golden.Tenant, ID: g.Parent}.Prefix()+"record"))
		vault, err := g.Keys.Tenant(t.Context(), golden.Tenant)
		must(t, err)
		named, err := record.Store{Bucket: g}.Snapshot(t.Context(), golden.Tenant, "ready")
		must(t, err)
		set, err := Set{}.WithSnapshot(vault, named)
		must(t, err)
		wantGoldenValues(t, "a session from the snapshot", set)
	})
}
