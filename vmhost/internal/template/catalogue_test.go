//go:build linux

package template

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

func openLibrary(t *testing.T, b bucket.Bucket) *Library {
	return &Library{sets: openSetStore(t, b, t.TempDir()), log: slog.New(slog.DiscardHandler)}
}

// publish stores a version of "app" whose files, root, base and source are all the mark.
func publish(t *testing.T, l *Library, owner Owner, mark string) (protocol.Template, error) {
	digest, err := l.sets.add(func(dir string) error { return building(mark)(t.Context(), dir) })
	if err != nil {
		return protocol.Template{}, err
	}
	set := stored.Set{Digest: digest}
	draft := &Draft{runtime: &kvmHost{}, files: set, Origin: stored.Origin{Image: set, Base: set}}
	return l.Publish(t.Context(), owner, "app", draft, protocol.TemplateContents{Source: mark}, Labels{})
}

func mustPublish(t *testing.T, l *Library, owner Owner, mark string) Version {
	t.Helper()
	published, err := publish(t, l, owner, mark)
	must(t, err)
	v, err := l.Find(t.Context(), owner, "app", published.Version)
	must(t, err)
	return v
}

func TestNamesAndVersions(t *testing.T) {
	b := newBucket(t)
	builder, other := openLibrary(t, b), openLibrary(t, b)
	want := func(owner Owner, number int, mark string) {
		t.Helper()
		v, err := other.Find(t.Context(), owner, "app", number)
		if mark == "" && errors.Is(err, protocol.ErrTemplateNotFound) {
			return
		}
		must(t, err)
		described, err := other.Describe(t.Context(), v)
		must(t, err)
		if described.Source != mark {
			t.Fatalf("for %q, app:%d is %q, want %q", owner, number, described.Source, mark)
		}
	}
	first := mustPublish(t, builder, "acme", "one")
	second := mustPublish(t, builder, "acme", "two")
	if path.Dir(string(second.stored.About)) == path.Dir(string(first.stored.About)) {
		t.Error("two versions lie in one folder, which collection spares while it grows")
	}
	want("acme", 0, "two")
	want("acme", 1, "one")
	want("rival", 0, "")
	for range 3 {
		mustPublish(t, builder, Shared, "shared")
	}
	want("rival", 0, "shared")
	want("acme", 0, "two")
	want("acme", 3, "")
	list, err := other.List(t.Context(), "acme")
	must(t, err)
	if len(list) != 3 || list[0].Shared || fmt.Sprint(list[0].Versions) != "[1 2]" || !list[1].Shared ||
		list[2].Name != Default {
		t.Errorf("the list is %+v", list)
	}

	if err := builder.Delete(t.Context(), "rival", "app", 0); !errors.Is(err, protocol.ErrTemplateNotFound) {
		t.Errorf("deleting a shared template as one's own: %v", err)
	}
	must(t, builder.Delete(t.Context(), "acme", "app", 2))
	want("acme", 0, "one")
	must(t, builder.Delete(t.Context(), "acme", "app", 0))
	want("acme", 0, "shared")
	if record, _, _ := b.Get(t.Context(), Owner("acme").key()); strings.Contains(string(record), "manifests/") {
		t.Errorf("the record still keeps files alive: %s", record)
	}
	wantFiles(t, other.sets, first.stored.Image, "one") // as a session of it does
	if again := mustPublish(t, builder, "acme", "three"); again.Number != 3 {
		t.Errorf("after a deletion, the next version is %d", again.Number)
	}
}

func TestOnlyItsTenantCanReadATemplate(t *testing.T) {
	b := newBucket(t)
	v := mustPublish(t, openLibrary(t, b), "acme", "private")
	_, _, err := openLibrary(t, b).sets.fetch(t.Context(), "rival", v.stored.Image)
	if !errors.Is(err, protocol.ErrSnapshotDamaged) {
		t.Errorf("another tenant's key gave %v", err)
	}
	if keys := storedKeys(t, b, ""); len(keys) > 0 {
		t.Errorf("outside the tenant's prefix lie %v", keys)
	}
}

func TestRacingBuildsGetANumberEach(t *testing.T) {
	b := newBucket(t)
	var builds sync.WaitGroup
	for i := range 4 {
		l := openLibrary(t, b)
		builds.Go(func() {
			if _, err := publish(t, l, "acme", fmt.Sprint(i)); err != nil {
				t.Error(err)
			}
		})
	}
	builds.Wait()
	v, err := openLibrary(t, b).Find(t.Context(), "acme", "app", 0)
	if err != nil || fmt.Sprint(v.numbers) != "[1 2 3 4]" {
		t.Errorf("the versions are %v (%v)", v.numbers, err)
	}
}

func countObjects(t *testing.T, b bucket.Bucket) int {
	keys, err := b.List(t.Context(), "tenants/", "", 1000)
	must(t, err)
	return len(keys)
}

func TestABaseThatLosesARaceLeavesNothing(t *testing.T) {
	b := newBucket(t)
	winner, loser := openLibrary(t, b), openLibrary(t, b)
	v, large := mustPublish(t, winner, "acme", "image"), storedBase{Shape: runtime.Shape{VCPUs: 8}}
	var won stored.Set
	var objects int
	got, err := loser.addBase(t.Context(), v, large, func(ctx context.Context, dir string) (err error) {
		won, err = winner.addBase(ctx, v, large, building("winner"))
		objects = countObjects(t, b)
		return errors.Join(err, building("loser")(ctx, dir))
	})
	must(t, err)
	if got != won || countObjects(t, b) != objects {
		t.Errorf("the loser uses %v, the winner %v, and %d objects became %d", got, won, objects, countObjects(t, b))
	}
	if got, err := loser.addBase(t.Context(), v, large, notBuilding); err != nil || got != won {
		t.Errorf("asking again gave %v (%v)", got, err)
	}
	larger := storedBase{Shape: runtime.Shape{VCPUs: 9}}
	_, err = loser.addBase(t.Context(), v, larger, func(ctx context.Context, dir string) error {
		return errors.Join(winner.Delete(ctx, "acme", "app", 0), building("late")(ctx, dir))
	})
	if !errors.Is(err, protocol.ErrTemplateNotFound) || countObjects(t, b) != objects {
		t.Errorf("a base of a deleted version: %v, and %d objects became %d", err, objects, countObjects(t, b))
	}
}

func TestCatalogueIsBounded(t *testing.T) {
	e := &edition{Bases: []storedBase{{Family: "old"}}}
	for i := range maxShapes {
		must(t, e.addBase(storedBase{Family: "new", Shape: runtime.Shape{VCPUs: i}}, false))
	}
	err := e.addBase(storedBase{Family: "new"}, false)
	if !errors.Is(err, protocol.ErrLimitExceeded) || len(e.Bases) != maxShapes {
		t.Errorf("one shape too many: %v, with %d bases", err, len(e.Bases))
	}

	b := newBucket(t)
	l := openLibrary(t, b)
	_, err = l.sets.keys.Tenant(t.Context(), "acme")
	must(t, err)
	must(t, l.update(t.Context(), "acme", func(c *catalogue) error {
		c.Templates["full"] = &series{}
		for range maxVersions {
			version := &edition{Image: stored.Set{Digest: "a"}}
			c.Templates["full"].Versions = append(c.Templates["full"].Versions, version)
		}
		return nil
	}))
	if _, err := publish(t, l, "acme", "more"); !errors.Is(err, protocol.ErrLimitExceeded) || countObjects(t, b) != 1 {
		t.Errorf("one version too many: %v, leaving %d objects", err, countObjects(t, b))
	}
}

func TestDamagedCatalogueIsRefusedRatherThanReplaced(t *testing.T) {
	l := openLibrary(t, newBucket(t))
	for _, content := range []string{
		"garbage", `{"format":2,"templates":{}}`, `{"format":1,"templates":{"app":null}}`,
		`{"format":1,"templates":{"app":{"versions":[{"image":{"digest":"../x"}}]}}}`,
		`{"format":1,"templates":{"app":{"versions":[{"image":{"digest":"a"},"roots":{"ext4":{"digest":"../x"}}}]}}}`,
	} {
		must(t, l.sets.bucket.Put(t.Context(), Owner("acme").key(), []byte(content)))
		if _, err := publish(t, l, "acme", "mark"); !errors.Is(err, protocol.ErrSnapshotDamaged) {
			t.Errorf("%s: %v", content, err)
		}
	}
}
