package snapshot

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
)

func onlyPack(m *Manifest) string { return slices.Collect(maps.Keys(m.Packs))[0] }

func TestDamageIsRefusedByNameAndLeftInPlace(t *testing.T) {
	flip := func(object []byte, at int) []byte {
		object[at] ^= 4
		return object
	}
	for name, c := range map[string]struct {
		// spoil returns what replaces an object, or nil to delete it. Its twin has the same content under another name.
		spoil func(object, twin []byte) []byte
		want  protocol.Code
	}{
		"flipped bit":   {func(o, _ []byte) []byte { return flip(o, len(o)/2) }, protocol.ErrSnapshotDamaged},
		"flipped mark":  {func(o, _ []byte) []byte { return flip(o, 0) }, protocol.ErrSnapshotDamaged},
		"truncated":     {func(o, _ []byte) []byte { return o[:len(o)-1] }, protocol.ErrSnapshotDamaged},
		"header only":   {func(o, _ []byte) []byte { return o[:len(header)] }, protocol.ErrSnapshotDamaged},
		"empty":         {func(o, _ []byte) []byte { return o[:0] }, protocol.ErrSnapshotDamaged},
		"missing":       {func(_, _ []byte) []byte { return nil }, protocol.ErrSnapshotDamaged},
		"swapped":       {func(_, twin []byte) []byte { return twin }, protocol.ErrSnapshotDamaged},
		"newer version": {func(o, _ []byte) []byte { return flip(o, len(header)-1) }, protocol.ErrSnapshotMismatch},
	} {
		for kind, keyOf := range map[string]func(*Manifest) string{
			"pack":     onlyPack,
			"manifest": func(m *Manifest) string { return string(m.Ref()) },
		} {
			t.Run(name+" "+kind, func(t *testing.T) {
				v, ctx := newVault(t), t.Context()
				m, twin := save(t, v, nil, noise(1, BlockSize)), save(t, v, nil, noise(1, BlockSize))
				key, all := keyOf(m), objects(t, v, prefix)
				if spoiled := c.spoil(all[key], all[keyOf(twin)]); spoiled == nil {
					must(t, v.bucket.Delete(ctx, key))
				} else {
					must(t, v.bucket.Put(ctx, key, spoiled))
				}
				before := objects(t, v, prefix)

				m, err := v.Load(ctx, m.Ref())
				failures := []error{err}
				if err == nil {
					_, err = m.Piece("disk", 0).Read(ctx)
					failures = []error{err, m.Extract(ctx, map[string]io.WriterAt{"disk": make(Buffer, BlockSize)})}
				}
				for _, err := range failures {
					if !errors.Is(err, c.want) || !strings.Contains(err.Error(), key) {
						t.Errorf("got %v, want %s naming %s", err, c.want, key)
					}
				}
				if !maps.EqualFunc(before, objects(t, v, prefix), bytes.Equal) {
					t.Error("reading changed the bucket")
				}
			})
		}
	}
}

func TestChunksCannotTradePlaces(t *testing.T) {
	v := newVault(t)
	m := save(t, v, nil, noise(1, 2*BlockSize))
	chunks := objects(t, v, prefix)[onlyPack(m)][len(header):]
	half := len(chunks) / 2
	must(t, v.bucket.Put(t.Context(), onlyPack(m), slices.Concat([]byte(header), chunks[half:], chunks[:half])))
	if _, err := m.Piece("disk", 0).Read(t.Context()); !errors.Is(err, protocol.ErrSnapshotDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestPieceIsReadOnceItsPackIsRepaired(t *testing.T) {
	v, content := newVault(t), noise(1, BlockSize)
	m := save(t, v, nil, content)
	pack := objects(t, v, prefix)[onlyPack(m)]
	must(t, v.bucket.Put(t.Context(), onlyPack(m), pack[:100]))
	if _, err := m.Piece("disk", 0).Read(t.Context()); err == nil {
		t.Fatal("a truncated pack was read")
	}
	must(t, v.bucket.Put(t.Context(), onlyPack(m), pack))
	if got, err := m.Piece("disk", 0).Read(t.Context()); !bytes.Equal(got, content) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

func TestUnknownFileIsRefused(t *testing.T) {
	err := save(t, newVault(t), nil, nil).Extract(t.Context(), map[string]io.WriterAt{"memory": Buffer{}})
	if !errors.Is(err, protocol.ErrSnapshotDamaged) || !strings.Contains(err.Error(), `"memory"`) {
		t.Errorf("got %v", err)
	}
}

func TestWrongMasterKeyIsRefusedAndHarmsNothing(t *testing.T) {
	v := newVault(t)
	before := objects(t, v, "keys/")
	_, err := Open(t.Context(), v.bucket, []byte("another key"))
	if err == nil || !strings.Contains(err.Error(), "master key") {
		t.Errorf("got %v", err)
	}
	if !maps.EqualFunc(before, objects(t, v, "keys/"), bytes.Equal) {
		t.Error("the keys changed")
	}
}

func TestHostsAgreeOnATenantsKeyAndNoOtherOpensItsSnapshots(t *testing.T) {
	acme := newVault(t)
	vaults := make([]*Vault, 8)
	var hosts errgroup.Group
	for i := range vaults {
		hosts.Go(func() error {
			store, err := Open(t.Context(), acme.bucket, masterKey)
			if err == nil {
				vaults[i], err = store.Tenant(t.Context(), "newcomer")
			}
			return err
		})
	}
	must(t, hosts.Wait())
	ref := save(t, vaults[0], nil, []byte("private")).Ref()
	for _, v := range vaults {
		_, err := v.Load(t.Context(), ref)
		must(t, err)
	}
	if _, err := acme.Load(t.Context(), ref); !errors.Is(err, protocol.ErrSnapshotDamaged) {
		t.Errorf("another tenant got %v", err)
	}
}

// reveals reports whether object holds marker, as it is or compressed at any offset.
func reveals(object, marker []byte) bool {
	for i := range object {
		if plain, _ := decoder.DecodeAll(object[i:], nil); bytes.Contains(plain, marker) {
			return true
		}
	}
	return bytes.Contains(object, marker)
}

func TestBucketHoldsNothingReadable(t *testing.T) {
	const marker = "a-secret-that-marks-plain-text"
	content := bytes.Repeat([]byte(marker), 5000)
	if !reveals(encoder.EncodeAll(content, []byte(header)), []byte(marker)) {
		t.Fatal("the search misses a marker that is only compressed")
	}
	v := newVault(t)
	w := v.NewWriter(t.Context(), prefix, nil)
	must(t, w.File(marker, int64(len(content)), nil).Write(0, content))
	_, err := w.Commit(marker)
	must(t, err)
	all := objects(t, v, prefix)
	maps.Copy(all, objects(t, v, "keys/"))
	if len(all) != 4 {
		t.Fatalf("the bucket has %d objects, want two keys, a pack and a manifest", len(all))
	}
	for key, object := range all {
		if reveals(object, []byte(marker)) || reveals(object, v.key) || strings.Contains(key, marker) {
			t.Errorf("%s reveals a secret", key)
		}
	}
}
