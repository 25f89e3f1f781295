//go:build linux

package collect

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/golden"
	"github.com/berth-sh/berth/vmhost/internal/layout"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

func TestEveryStoredReferenceIsListed(t *testing.T) {
	for kind, empty := range referrers {
		t.Run(string(kind), func(t *testing.T) {
			decoded := empty()
			want := fillReferences(t, reflect.ValueOf(decoded), "")
			got := decoded.References()
			slices.Sort(want)
			slices.Sort(got)
			if len(want) == 0 || !slices.Equal(got, want) {
				t.Errorf("References of %T lists %q, but the type has %q: collection would delete the rest",
					decoded, got, want)
			}
		})
	}
}

// fillReferences sets each reference that v can store to its path, and returns them. Slices and maps get two elements.
func fillReferences(t *testing.T, v reflect.Value, path string) (refs []snapshot.Ref) {
	if v.Type() == reflect.TypeFor[snapshot.Ref]() {
		v.SetString(path)
		return []snapshot.Ref{snapshot.Ref(path)}
	}
	if v.Kind() == reflect.Interface || v.Type() == reflect.TypeFor[json.RawMessage]() {
		t.Errorf("%s has no fixed type, and could hide a reference", path)
	}
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		return fillReferences(t, v.Elem(), path)
	case reflect.Struct:
		for field, value := range v.Fields() {
			if (field.IsExported() || field.Anonymous) && field.Tag.Get("json") != "-" {
				refs = append(refs, fillReferences(t, value, path+"."+field.Name)...)
			}
		}
	case reflect.Slice, reflect.Array:
		if v.Kind() == reflect.Slice {
			v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		}
		for i := range v.Len() {
			refs = append(refs, fillReferences(t, v.Index(i), fmt.Sprintf("%s[%d]", path, i))...)
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for _, name := range []string{"[a]", "[b]"} {
			key := reflect.New(v.Type().Key()).Elem()
			key.SetString(name)
			element := reflect.New(v.Type().Elem()).Elem()
			refs = append(refs, fillReferences(t, key, path+name+"key")...)
			refs = append(refs, fillReferences(t, element, path+name)...)
			v.SetMapIndex(key, element)
		}
	default:
	}
	return refs
}

func TestGoldenRecordsListEveryManifestThatTheirJSONNames(t *testing.T) {
	golden.Each(t, func(t *testing.T, g golden.Bucket) {
		found := map[layout.Kind]int{}
		for key, err := range bucket.Keys(t.Context(), g, "tenants/", "") {
			must(t, err)
			if !isRoot(key) {
				continue
			}
			data, _, err := g.Get(t.Context(), key)
			must(t, err)
			r, err := parseRoot(key, data)
			must(t, err)
			var untyped any
			must(t, json.Unmarshal(data, &untyped))
			want := manifestsNamed(tenantOf(key), untyped)
			slices.Sort(want)
			slices.Sort(r.references)
			if !slices.Equal(r.references, want) {
				t.Errorf("%s lists %q, want %q", key, r.references, want)
			}
			found[layout.KindOf(key)] += len(want)
		}
		for _, kind := range []layout.Kind{layout.Session, layout.Snapshot, layout.Volume, layout.Catalogue} {
			if found[kind] == 0 {
				t.Errorf("no %s names a manifest", kind)
			}
		}
	})
}

// manifestsNamed returns every string in decoded JSON that is the key of one of the tenant's manifests.
// That is what the releases that wrote the golden buckets kept, whose users' text has no such string.
func manifestsNamed(tenant string, value any) (refs []snapshot.Ref) {
	switch value := value.(type) {
	case string:
		if inFolder(tenant, "manifests", value) {
			return []snapshot.Ref{snapshot.Ref(value)}
		}
	case []any:
		for _, element := range value {
			refs = append(refs, manifestsNamed(tenant, element)...)
		}
	case map[string]any:
		for _, element := range value {
			refs = append(refs, manifestsNamed(tenant, element)...)
		}
	}
	return refs
}
