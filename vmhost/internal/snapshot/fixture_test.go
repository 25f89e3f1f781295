package snapshot

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"testing"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const prefix = "session/"

var masterKey = []byte("a master key for these tests only")

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newVault(t *testing.T) *Vault {
	folder, err := bucket.Open(t.Context(), t.TempDir())
	must(t, err)
	store, err := Open(t.Context(), folder, masterKey)
	must(t, err)
	vault, err := store.Tenant(t.Context(), "acme")
	must(t, err)
	return vault
}

// noise returns bytes that do not compress, the same for the same seed.
func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// commit ends a snapshot and returns it as another host would load it.
func commit(t rapid.TB, w *Writer) *Manifest {
	t.Helper()
	written, err := w.Commit(nil)
	must(t, err)
	loaded, err := w.vault.Load(context.Background(), written.Ref())
	must(t, err)
	return loaded
}

// save stores content as the file "disk".
func save(t *testing.T, v *Vault, parent *Manifest, content []byte) *Manifest {
	t.Helper()
	w := v.NewWriter(t.Context(), prefix, parent)
	must(t, w.File("disk", int64(len(content)), nil).Write(0, content))
	return commit(t, w)
}

// wantDisk extracts the file "disk" over a copy of base.
func wantDisk(t rapid.TB, m *Manifest, base, want []byte) {
	t.Helper()
	got := make(Buffer, m.Sizes()["disk"])
	copy(got, base)
	must(t, m.Extract(context.Background(), map[string]io.WriterAt{"disk": got}))
	if !bytes.Equal(got, want) {
		t.Fatalf("the %d bytes extracted differ from the %d stored", len(got), len(want))
	}
}

// objects returns every object under a prefix, by key.
func objects(t *testing.T, v *Vault, prefix string) map[string][]byte {
	t.Helper()
	keys, err := v.bucket.List(t.Context(), prefix, "", 1000)
	must(t, err)
	all := map[string][]byte{}
	for _, key := range keys {
		all[key], _, err = v.bucket.Get(t.Context(), key)
		must(t, err)
	}
	return all
}
