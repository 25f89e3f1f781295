//go:build linux

package template

import (
	"encoding/json"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/golden"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
	"github.com/berth-sh/berth/vmhost/internal/stored"
)

func TestGoldenPointersNameWhatASessionStartedFrom(t *testing.T) {
	golden.Each(t, func(t *testing.T, g golden.Bucket) {
		data, _, err := g.Get(t.Context(), "tenants/"+golden.Tenant+"/sessions/"+g.Parent+"/record")
		must(t, err)
		var session struct{ Origin stored.Origin }
		must(t, json.Unmarshal(data, &session))
		s := NewLibrary(t.Context(), g, g.Keys, t.TempDir(), "", slog.New(slog.DiscardHandler)).sets
		used := map[string]stored.Set{"images/": session.Origin.Image, "bases/": session.Origin.Base}
		for folder, want := range used {
			keys, err := g.List(t.Context(), sharedPrefix+folder, "", 10)
			must(t, err)
			var named []stored.Set
			for _, key := range keys {
				set, err := s.lookUp(strings.TrimPrefix(key, sharedPrefix))
				must(t, err)
				named = append(named, set)
			}
			if !slices.Contains(named, want) || !strings.HasPrefix(string(want.Manifest), "templates/manifests/") {
				t.Errorf("%q name %+v, want %+v", keys, named, want)
			}
		}
	})
}

func TestGoldenTemplateHasARootAndFromVersion2ItsFiles(t *testing.T) {
	golden.Each(t, func(t *testing.T, g golden.Bucket) {
		l := NewLibrary(t.Context(), g, g.Keys, t.TempDir(), t.TempDir(), slog.New(slog.DiscardHandler))
		v, err := l.Find(t.Context(), golden.Tenant, "app", 0)
		must(t, err)
		root, err := l.rootOf(t.Context(), microvm.Roots{}, v)
		must(t, err)
		if isImage := root == v.stored.Image; root.Manifest == "" || isImage != (g.Version == 1) {
			t.Errorf("a microVM's root is %v, and the image %v", root, v.stored.Image)
		}
	})
}
