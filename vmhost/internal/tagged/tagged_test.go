package tagged

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

const content = `{"version":1,"subject":"ann"}`

var (
	key     = []byte("the key of tags")
	records = []string{
		"settings/acme", "templates/bases/identity/1-1024-4096", "templates/images/default-recipe", "templates/record",
		"tenants/acme/sessions/s_1/record", "tenants/acme/snapshots/first/record",
		"tenants/acme/templates/record", "tenants/acme/volumes/data/record", "tenants/acme/widgets/record",
	}
	others = []string{
		"erasing/record", "keys/tenants/record", "templates/packs/name",
		"tenants/record/sessions/s_1/machine/packs/name",
	}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T) (raw, tagged bucket.Bucket) {
	raw, err := bucket.Open(t.Context(), t.TempDir())
	must(t, err)
	return raw, Bucket(raw, key)
}

func get(t *testing.T, b bucket.Bucket, name string) []byte {
	t.Helper()
	data, _, err := b.Get(t.Context(), name)
	must(t, err)
	return data
}

func wantRefused(t *testing.T, b bucket.Bucket, name, why string) {
	t.Helper()
	data, _, err := b.Get(t.Context(), name)
	if !errors.Is(err, protocol.ErrSnapshotDamaged) || !strings.Contains(err.Error(), name) || data != nil {
		t.Errorf("%s %s gave %q, %v", name, why, data, err)
	}
}

func TestARecordReadsBackOnlyAsAndWhereItWasWritten(t *testing.T) {
	raw, b := open(t)
	must(t, b.Put(t.Context(), "settings/other", []byte(content)))
	for _, name := range records {
		written, err := b.Swap(t.Context(), name, "", []byte(content))
		must(t, err)
		if data, read, err := b.Get(t.Context(), name); err != nil || string(data) != content || read != written {
			t.Errorf("%s reads back as %s, %v", name, data, err)
		}
		stored := get(t, raw, name)
		if !json.Valid(stored) {
			t.Errorf("%s is stored as %s", name, stored)
		}
		wantRefused(t, Bucket(raw, []byte("another key")), name, "under another key")
		for why, edited := range map[string][]byte{
			"edited":         bytes.Replace(stored, []byte("ann"), []byte("eve"), 1),
			"with more":      append(slices.Clone(stored[:len(stored)-1]), `,"subject":"eve"}`...),
			"cut short":      stored[:20],
			"empty":          nil,
			"without a tag":  []byte(content),
			"from elsewhere": get(t, raw, "settings/other"),
		} {
			must(t, raw.Put(t.Context(), name, edited))
			wantRefused(t, b, name, why)
		}
	}
}

func TestOtherObjectsAreLeftAlone(t *testing.T) {
	raw, b := open(t)
	for _, name := range others {
		must(t, b.Put(t.Context(), name, []byte("sealed")))
		if stored, read := get(t, raw, name), get(t, b, name); string(stored) != "sealed" || string(read) != "sealed" {
			t.Errorf("%s is stored as %q, and read as %q", name, stored, read)
		}
	}
}

func TestMigrationTagsWhatHasNoTagAndNothingElse(t *testing.T) {
	raw, b := open(t)
	for _, name := range slices.Concat(records, others) {
		must(t, raw.Put(t.Context(), name, []byte(content)))
	}
	must(t, b.Put(t.Context(), "settings/edited", []byte(content)))
	spoiled := map[string][]byte{
		"settings/edited":  bytes.Replace(get(t, raw, "settings/edited"), []byte("ann"), []byte("eve"), 1),
		"settings/garbage": []byte("{garbage"),
	}
	for name, data := range spoiled {
		must(t, raw.Put(t.Context(), name, data))
	}

	if found, err := Inspect(t.Context(), raw, key); err != nil || !slices.Equal(found.Untagged, records) {
		t.Errorf("an inspection found %+v, %v", found, err)
	}
	for _, wantTagged := range []int{len(records), 0} {
		done, err := Migrate(t.Context(), raw, key)
		must(t, err)
		refused := []string{"settings/edited", "settings/garbage"}
		if len(done.Untagged) != wantTagged || done.Records != len(records)+2 || !slices.Equal(done.Refused, refused) {
			t.Errorf("got %+v, want %d tagged", done, wantTagged)
		}
	}
	for _, name := range slices.Concat(records, others) {
		if data := get(t, b, name); string(data) != content {
			t.Errorf("%s became %s", name, data)
		}
	}
	for name, data := range spoiled {
		wantRefused(t, b, name, "after a migration")
		if !bytes.Equal(get(t, raw, name), data) {
			t.Errorf("%s was changed", name)
		}
	}
}
