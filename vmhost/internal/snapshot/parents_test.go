package snapshot

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

func TestChunksOfAMissingPackAreStoredAgain(t *testing.T) {
	v, a, b := newVault(t), noise(1, 2*BlockSize), noise(2, 2*BlockSize)
	first, _ := saveUnder(t, v, "forked/", nil, a)
	parent := save(t, v, first, slices.Concat(a, b))
	must(t, v.bucket.Delete(t.Context(), onlyPack(first)))
	m, added := saveUnder(t, v, prefix, parent, slices.Concat(a, b))
	wantDisk(t, m, nil, slices.Concat(a, b))
	if added > int64(len(a))+pageSize {
		t.Errorf("%d bytes were added for %d that were missing", added, len(a))
	}
}

// write starts a snapshot of content. A failure shows at its Commit.
func write(t *testing.T, v *Vault, content []byte, parents ...*Manifest) *Writer {
	w := v.NewWriter(t.Context(), prefix, parents...)
	_ = w.File("disk", int64(len(content)), nil).Write(0, content)
	return w
}

// wantOnly checks that the bucket holds, under prefix, just what the snapshots consist of.
func wantOnly(t *testing.T, v *Vault, snapshots ...*Manifest) {
	t.Helper()
	var want []string
	for _, m := range snapshots {
		want = slices.AppendSeq(append(want, string(m.Ref())), maps.Keys(m.Packs))
	}
	slices.Sort(want)
	if got := slices.Sorted(maps.Keys(objects(t, v, prefix))); !slices.Equal(got, slices.Compact(want)) {
		t.Errorf("the bucket holds %v, want %v", got, want)
	}
}

func TestEveryParentOfTheVaultIsReused(t *testing.T) {
	v, a, b, c := newVault(t), noise(1, BlockSize), noise(2, BlockSize), noise(3, BlockSize)
	lost := save(t, v, nil, a)
	must(t, v.bucket.Delete(t.Context(), onlyPack(lost)))
	foreign := save(t, &Vault{bucket: v.bucket, key: noise(9, 32)}, nil, c)
	w := write(t, v, slices.Concat(a, b, c), lost, nil, save(t, v, nil, a), foreign, save(t, v, nil, b))
	wantDisk(t, commit(t, w), nil, slices.Concat(a, b, c))
	if added := w.Added(); added > BlockSize+pageSize {
		t.Errorf("one new block added %d bytes", added)
	}
}

// unlistable fails every listing: at once, or if it stalls, when the caller gives up.
type unlistable struct {
	bucket.Bucket
	stalls bool
}

func (b unlistable) List(ctx context.Context, _, _ string, _ int) ([]string, error) {
	if b.stalls {
		<-ctx.Done()
	}
	return nil, errOutage
}

func TestWriterFailsWithItsListingAndEndsOneThatStalls(t *testing.T) {
	v, content := newVault(t), noise(1, BlockSize)
	parent := save(t, v, nil, content)
	failing := &Vault{bucket: unlistable{Bucket: v.bucket}, key: v.key}
	for _, content := range [][]byte{content, nil} {
		if _, err := write(t, failing, content, parent).Commit(nil); !errors.Is(err, errOutage) {
			t.Errorf("Commit of %d bytes: %v", len(content), err)
		}
	}
	stalling := &Vault{bucket: unlistable{v.bucket, true}, key: v.key}
	if left := write(t, stalling, noise(2, 2*BlockSize), parent).Suspend(); left != nil {
		t.Errorf("a writer that put nothing left %v", left.objects())
	}
	wantOnly(t, v, parent)
}

func TestRetryUploadsOnlyWhatASuspendedWriterDidNot(t *testing.T) {
	for name, c := range map[string]struct {
		answers int32
		again   int64
	}{
		"the pack fails":     {0, 2 * BlockSize},
		"the manifest fails": {1, 0},
		"nothing fails":      {2, 0},
	} {
		t.Run(name, func(t *testing.T) {
			v, content := newVault(t), noise(1, 3*BlockSize)
			parent := save(t, v, nil, content[:BlockSize])
			failing := &failingBucket{Bucket: v.bucket}
			failing.answers.Store(c.answers)
			suspend := func() *Manifest {
				w := write(t, &Vault{bucket: failing, key: v.key}, content, parent)
				_, _ = w.Commit(nil) // it fails in all cases but one
				return w.Suspend()
			}
			must(t, suspend().Retire(t.Context(), everything))
			wantOnly(t, v, parent)

			failing.answers.Store(c.answers)
			left := suspend()
			retry := write(t, v, content, parent, left)
			m := commit(t, retry)
			if added := retry.Added(); added < c.again || added > c.again+pageSize {
				t.Errorf("the retry added %d bytes, want about %d", added, c.again)
			}
			must(t, left.Retire(t.Context(), everything, m))
			wantOnly(t, v, parent, m)
			wantDisk(t, m, nil, content)
		})
	}
}

func TestSuspendedWriterSparesItsManifestIfThatSurvives(t *testing.T) {
	v := newVault(t)
	w, other := write(t, v, noise(1, BlockSize)), write(t, v, noise(2, BlockSize))
	m := commit(t, w)
	commit(t, other)
	must(t, other.Suspend().Retire(t.Context(), everything, w.Suspend()))
	must(t, w.Suspend().Retire(t.Context(), everything, m))
	wantOnly(t, v, m)
}

func TestRetireLeavesWhatOthersWrote(t *testing.T) {
	v, content := newVault(t), noise(1, 2*BlockSize)
	parent := save(t, v, nil, content[:BlockSize])
	w := write(t, v, content, parent)
	m := commit(t, w)
	must(t, m.Retire(t.Context(), func(name string) bool { return slices.Contains(w.Written(), name) }))
	wantOnly(t, v, parent)
}

func TestSnapshotIsWholeOnlyWithAllItsObjects(t *testing.T) {
	v, content := newVault(t), noise(1, 2*BlockSize)
	parent, _ := saveUnder(t, v, prefix+"forked/", nil, content[:BlockSize])
	m := save(t, v, parent, content)
	for name, object := range objects(t, v, prefix) {
		must(t, v.bucket.Delete(t.Context(), name))
		if whole, err := m.Whole(t.Context()); err != nil || whole != strings.Contains(name, "forked/manifests/") {
			t.Errorf("without %s: %v, %v", name, whole, err)
		}
		must(t, v.bucket.Put(t.Context(), name, object))
	}
}

func TestKeptPiecesMissingPackIsPutBackFromTheCache(t *testing.T) {
	v, content := newVault(t), noise(1, BlockSize)
	v.cache = packCache(t.TempDir())
	parent := save(t, v, nil, content)
	keep := func() *Manifest {
		must(t, v.bucket.Delete(t.Context(), onlyPack(parent)))
		w := v.NewWriter(t.Context(), prefix, parent)
		w.File("disk", BlockSize, nil).Keep(parent.Piece("disk", 0))
		return commit(t, w)
	}
	m := keep()
	v.cache.drop(onlyPack(parent))
	wantDisk(t, m, nil, content)

	// With no copy left, the rest is still stored, and a read of the piece says what is lost.
	v.cache.drop(onlyPack(parent))
	_, err := keep().Piece("disk", 0).Read(t.Context())
	if err == nil || !strings.Contains(err.Error(), onlyPack(parent)) {
		t.Errorf("reading a lost piece gave %v", err)
	}
}
