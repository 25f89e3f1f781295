package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

// meter counts what is fetched.
type meter struct {
	bucket.Bucket
	gets, bytes atomic.Int64
}

func (m *meter) Get(ctx context.Context, key string) ([]byte, bucket.ETag, error) {
	data, tag, err := m.Bucket.Get(ctx, key)
	m.gets.Add(1)
	m.bytes.Add(int64(len(data)))
	return data, tag, err
}

func metered(v *Vault) *meter {
	m := &meter{Bucket: v.bucket}
	v.bucket = m
	return m
}

// saveUnder is save for another session, and also returns the bytes that it added.
func saveUnder(t *testing.T, v *Vault, prefix string, parent *Manifest, content []byte) (*Manifest, int64) {
	t.Helper()
	w := v.NewWriter(t.Context(), prefix, parent)
	must(t, w.File("disk", int64(len(content)), nil).Write(0, content))
	return commit(t, w), w.Added()
}

func TestForksCopyNothingOfTheirParentHoweverPoorItsPacks(t *testing.T) {
	v := newVault(t)
	content := noise(0, 40*BlockSize)
	parent := save(t, v, nil, content)
	for i := range byte(7) {
		content = append(content, noise(i+1, 4*BlockSize)...)
		parent = save(t, v, parent, content)
	}
	content = append(content[32*BlockSize:], noise(20, BlockSize)...)
	parent = save(t, v, parent, content) // it has nine small packs, and the first is mostly dead
	for i := range byte(10) {
		fork, own := parent, bytes.Clone(content)
		for pause := range byte(2) {
			copy(own[int(pause)*BlockSize:], noise(100+2*i+pause, pageSize))
			var added int64
			fork, added = saveUnder(t, v, fmt.Sprintf("fork%d/", i), fork, own)
			if added > BlockSize+2*pageSize {
				t.Fatalf("changing one page added %d bytes", added)
			}
		}
		wantDisk(t, fork, nil, own)
	}
}

func TestLongLinesOfPausesAndForksDoNotMakeAWakeFetchMore(t *testing.T) {
	for name, c := range map[string]struct {
		prefix func(generation int) string
		gets   int64
	}{
		"pauses": {func(int) string { return prefix }, 10},
		"forks":  {func(i int) string { return fmt.Sprintf("fork%d/", i) }, 25},
	} {
		v, content := newVault(t), noise(0, 32*BlockSize)
		fetched := metered(v)
		var m *Manifest
		for i := range 100 {
			copy(content[i*7%32*BlockSize:], noise(byte(i+1), pageSize))
			m, _ = saveUnder(t, v, c.prefix(i), m, content)
			if i%9 != 0 {
				continue
			}
			fetched.gets.Store(0)
			fetched.bytes.Store(0)
			wantDisk(t, m, nil, content)
			gets, size := fetched.gets.Load(), fetched.bytes.Load()
			if gets > c.gets || size != m.Bytes() || size > 3*int64(len(content)) {
				t.Fatalf("after %d %s a wake fetches %d packs of %d bytes, and the manifest counts %d",
					i, name, gets, size, m.Bytes())
			}
		}
	}
}

func TestRewriteChangesOnlyWhereChunksLie(t *testing.T) {
	v, base := newVault(t), noise(9, 4*BlockSize)
	first := save(t, v, nil, noise(1, 3*BlockSize))
	content := slices.Concat(noise(1, BlockSize), make([]byte, BlockSize), noise(2, BlockSize), base[3*BlockSize:])
	w := v.NewWriter(t.Context(), prefix, first)
	must(t, w.File("disk", int64(len(content)), bytes.NewReader(base)).Write(0, content))
	old, err := w.Commit("described")
	must(t, err)

	rewritten, err := old.Rewrite(t.Context(), "other/", []string{onlyPack(first)})
	must(t, err)
	wantDisk(t, old, base, content)
	must(t, v.bucket.Delete(t.Context(), onlyPack(first)))
	rewritten, err = v.Load(t.Context(), rewritten.Ref())
	must(t, err)
	wantDisk(t, rewritten, base, content)
	if string(rewritten.Meta) != `"described"` || rewritten.Bytes() > 2*BlockSize+pageSize {
		t.Errorf("it has the description %s and %d bytes of packs", rewritten.Meta, rewritten.Bytes())
	}
}

func TestCachedPacksSpareTheBucketAndAreNeverTrusted(t *testing.T) {
	store, err := Open(t.Context(), newVault(t).bucket, masterKey)
	must(t, err)
	store.CachePacks(t.TempDir())
	v, err := store.Tenant(t.Context(), "acme")
	must(t, err)
	content, fetched := noise(1, 3*BlockSize), metered(v)
	m := save(t, v, nil, content)
	wantGets := func(want int64) {
		t.Helper()
		fetched.gets.Store(0)
		wantDisk(t, m, nil, content)
		if fetched.gets.Load() != want {
			t.Fatalf("%d packs were fetched, want %d", fetched.gets.Load(), want)
		}
	}
	wantGets(0)

	path, stored := v.cache.path(onlyPack(m)), objects(t, v, prefix)[onlyPack(m)]
	flipped := bytes.Clone(stored)
	flipped[len(flipped)-100] ^= 1
	for _, bad := range [][]byte{flipped, stored[:BlockSize], nil} {
		must(t, os.WriteFile(path, bad, 0o600))
		wantGets(1)
		wantGets(0)
	}
	if cached, _ := os.ReadFile(path); !bytes.Equal(cached, stored) {
		t.Error("the copy is not the pack as it is stored")
	}

	must(t, os.WriteFile(path, flipped, 0o600))
	must(t, v.bucket.Put(t.Context(), onlyPack(m), flipped))
	err = m.Extract(t.Context(), map[string]io.WriterAt{"disk": make(Buffer, len(content))})
	if !errors.Is(err, protocol.ErrSnapshotDamaged) || !strings.Contains(err.Error(), onlyPack(m)) {
		t.Errorf("with both copies damaged: %v", err)
	}
	must(t, v.bucket.Put(t.Context(), onlyPack(m), stored))
	wantGets(1)

	must(t, m.Retire(t.Context(), everything))
	if left, _ := os.ReadDir(string(v.cache)); len(left) != 0 {
		t.Errorf("the cache still has %v", left)
	}
}
