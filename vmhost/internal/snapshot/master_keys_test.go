package snapshot

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

// interrupted lets only so many swaps through.
type interrupted struct {
	bucket.Bucket
	swaps int
}

func (b *interrupted) Swap(ctx context.Context, key string, old bucket.ETag, data []byte) (bucket.ETag, error) {
	b.swaps--
	if b.swaps < 0 {
		return "", errOutage
	}
	return b.Bucket.Swap(ctx, key, old, data)
}

func TestRekeyInterruptedAtEveryStepLosesNothing(t *testing.T) {
	const fresh = "the master key that takes over"
	both := []byte(fresh + "\r\n\r\n" + string(masterKey) + "\n")
	b, refs := newVault(t).bucket, map[string]Ref{}
	vault := func(keys []byte, tenant string) *Vault {
		t.Helper()
		store, err := Open(t.Context(), b, keys)
		must(t, err)
		v, err := store.Tenant(t.Context(), tenant)
		must(t, err)
		return v
	}
	wantAllReadable := func(keys []byte) {
		t.Helper()
		for tenant, ref := range refs {
			m, err := vault(keys, tenant).Load(t.Context(), ref)
			must(t, err)
			wantDisk(t, m, nil, []byte(tenant))
		}
	}
	for tenant, keys := range map[string][]byte{"acme": masterKey, "zenith": masterKey, "newcomer": both} {
		refs[tenant] = save(t, vault(keys, tenant), nil, []byte(tenant)).Ref()
	}

	for range 2 {
		resealed, _, err := Rekey(t.Context(), &interrupted{b, 1}, both)
		if resealed != 1 || !errors.Is(err, errOutage) {
			t.Fatalf("resealed %d, %v", resealed, err)
		}
		wantAllReadable(both)
		if _, err := Open(t.Context(), b, []byte(fresh)); err == nil || !strings.Contains(err.Error(), "berth rekey") {
			t.Fatalf("without the old key, too early: %v", err)
		}
	}
	for _, want := range []int{1, 0} {
		if resealed, total, err := Rekey(t.Context(), b, both); resealed != want || total != 4 || err != nil {
			t.Fatalf("resealed %d of %d, %v; want %d of 4", resealed, total, err, want)
		}
	}
	wantAllReadable([]byte(fresh))
	if _, err := Open(t.Context(), b, masterKey); err == nil {
		t.Error("the old key still opens the bucket")
	}
}

func TestRekeyRefusesWhatItCannotOpen(t *testing.T) {
	unused, err := bucket.Open(t.Context(), t.TempDir())
	must(t, err)
	_, _, err = Rekey(t.Context(), unused, masterKey)
	if err == nil || !strings.Contains(err.Error(), "holds no keys") {
		t.Errorf("an unused bucket: %v", err)
	}
	b := newVault(t).bucket
	must(t, b.Put(t.Context(), tenantKeys+"lost", (&Vault{key: []byte("forgotten")}).Seal(tenantKeys+"lost", nil)))
	_, _, err = Rekey(t.Context(), b, append([]byte("new\n"), masterKey...))
	if err == nil || !strings.Contains(err.Error(), tenantKeys+"lost") {
		t.Errorf("a key sealed with another: %v", err)
	}
}
