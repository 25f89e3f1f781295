package snapshot

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

func wantMissing(t *testing.T, err error, key string) {
	t.Helper()
	if !errors.Is(err, protocol.ErrSnapshotDamaged) || !strings.Contains(err.Error(), key+" is missing") {
		t.Errorf("got %v, want a problem that names %s", err, key)
	}
}

func TestMissingTenantKeyIsNamedUntilItIsRestored(t *testing.T) {
	const key = tenantKeys + "acme"
	v, ctx := newVault(t), t.Context()
	m, _ := saveUnder(t, v, "tenants/acme/sessions/a/", nil, []byte("kept"))
	backup := objects(t, v, tenantKeys)[key]
	must(t, v.bucket.Delete(ctx, key))

	restarted, err := Open(ctx, v.bucket, masterKey)
	must(t, err)
	_, err = restarted.Tenant(ctx, "acme")
	wantMissing(t, err, key)
	_, _, err = Rekey(ctx, v.bucket, append([]byte("new\n"), masterKey...))
	wantMissing(t, err, key)
	if len(objects(t, v, tenantKeys)) != 0 {
		t.Error("a new key was made")
	}
	_, err = restarted.Tenant(ctx, "acm")
	must(t, err)

	must(t, v.bucket.Put(ctx, key, backup))
	restored, err := restarted.Tenant(ctx, "acme")
	must(t, err)
	_, err = restored.Load(ctx, m.Ref())
	must(t, err)
}

func TestMissingSharedKeyIsNamedWhateverElseTheBucketHolds(t *testing.T) {
	for _, used := range []string{"settings/acme", "templates/packs/a", "tenants/acme/audit/a", "keys/tenants/acme"} {
		b, err := bucket.Open(t.Context(), t.TempDir())
		must(t, err)
		must(t, b.Put(t.Context(), used, nil))
		_, err = OpenUsed(t.Context(), b, masterKey)
		wantMissing(t, err, sharedKey)
		_, err = Open(t.Context(), b, masterKey)
		wantMissing(t, err, sharedKey)
	}
}

// overtaken lets another host act just before the first listing.
type overtaken struct {
	bucket.Bucket
	other func()
}

func (b *overtaken) List(ctx context.Context, prefix, after string, limit int) ([]string, error) {
	if other := b.other; other != nil {
		b.other = nil
		other()
	}
	return b.Bucket.List(ctx, prefix, after, limit)
}

func TestKeyThatAnotherHostHasJustMadeIsNotMissing(t *testing.T) {
	b, err := bucket.Open(t.Context(), t.TempDir())
	must(t, err)
	var first *Store
	slow := &overtaken{b, func() {
		first, err = Open(t.Context(), b, masterKey)
		must(t, err)
		must(t, b.Put(t.Context(), "settings/acme", nil))
	}}
	second, err := Open(t.Context(), slow, masterKey)
	must(t, err)

	var m *Manifest
	slow.other = func() {
		v, err := first.Tenant(t.Context(), "acme")
		must(t, err)
		m, _ = saveUnder(t, v, "tenants/acme/sessions/a/", nil, []byte("first"))
	}
	v, err := second.Tenant(t.Context(), "acme")
	must(t, err)
	if m == nil {
		t.Fatal("a key was made without a look at what the tenant has")
	}
	_, err = v.Load(t.Context(), m.Ref())
	must(t, err)
}

func TestCheckNamesEveryMissingKeyButADeletedTenants(t *testing.T) {
	b := newVault(t).bucket
	for _, name := range []string{"acme/a", "acme/z/z", "acme-2/a", "acme0/a", "deleted/late", "stray", "zenith/a"} {
		must(t, b.Put(t.Context(), tenantData+name, nil))
	}
	must(t, b.Put(t.Context(), erasingTenants+"deleted", nil))
	err := CheckKeys(t.Context(), b)
	for _, tenant := range []string{"acme-2", "acme0", "zenith"} {
		wantMissing(t, err, tenantKeys+tenant)
	}
	if strings.Count(err.Error(), "is missing") != 3 {
		t.Errorf("got %v", err)
	}
}
