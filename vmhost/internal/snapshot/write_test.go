package snapshot

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

// scribble overwrites random runs with zeros, with one of a few patterns, or with what base has there.
func scribble(t *rapid.T, content, base []byte) {
	for range rapid.IntRange(0, 6).Draw(t, "runs") {
		start := rapid.IntRange(0, len(content)/512).Draw(t, "sector") * 512
		run := content[start:min(len(content), start+rapid.IntRange(1, 200).Draw(t, "sectors")*512)]
		switch kind := rapid.ByteRange(0, 4).Draw(t, "kind"); kind {
		case 0:
			clear(run)
		case 1:
			copy(run, base[start:])
		default:
			copy(run, noise(kind, len(run)))
		}
	}
}

func TestGenerationsOfRandomFilesRoundTrip(t *testing.T) {
	v := newVault(t)
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(0, 50).Draw(t, "pages")*pageSize + rapid.IntRange(0, pageSize-1).Draw(t, "tail")
		base := make([]byte, size)
		scribble(t, base, base)
		content := bytes.Clone(base)
		var parent *Manifest
		for range 2 {
			scribble(t, content, base)
			w := v.NewWriter(t.Context(), prefix, parent)
			file, offset := w.File("disk", int64(size), bytes.NewReader(base)), 0
			skipUnchanged := rapid.Bool().Draw(t, "skip unchanged")
			for run := range slices.Chunk(content, rapid.IntRange(1, 20).Draw(t, "run")*pageSize) {
				if !skipUnchanged || !bytes.HasPrefix(base[offset:], run) {
					must(t, file.Write(int64(offset), run))
				}
				offset += len(run)
			}
			parent = commit(t, w)
			wantDisk(t, parent, base, content)
		}
	})
}

func TestZerosReplaceTheBaseAndNeedNoPack(t *testing.T) {
	base := noise(1, 2*BlockSize+100)
	content := bytes.Clone(base)
	clear(content[pageSize : 3*pageSize])
	clear(content[BlockSize-pageSize:])
	w := newVault(t).NewWriter(t.Context(), prefix, nil)
	must(t, w.File("disk", int64(len(base)), bytes.NewReader(base)).Write(0, content))
	m := commit(t, w)
	wantDisk(t, m, base, content)
	if len(m.Packs) != 0 {
		t.Errorf("zeros and unchanged pages took the packs %v", m.Packs)
	}
}

func TestShortLastPage(t *testing.T) {
	v := newVault(t)
	for _, size := range []int{0, 1, pageSize - 1, pageSize + 1, BlockSize - 1, BlockSize, BlockSize + 1} {
		wantDisk(t, save(t, v, nil, noise(1, size)), nil, noise(1, size))
	}
}

func TestFileLargerThanAPack(t *testing.T) {
	content := noise(1, packBytes+10*BlockSize)
	m := save(t, newVault(t), nil, content)
	wantDisk(t, m, nil, content)
	if len(m.Packs) != 2 {
		t.Errorf("the packs are %v, want two", m.Packs)
	}
}

func TestOnlyNewBlocksAreAdded(t *testing.T) {
	v, content := newVault(t), noise(1, 16*BlockSize)
	parent := save(t, v, nil, content)
	content = slices.Concat(content[8*BlockSize:], noise(2, BlockSize), content[:8*BlockSize])
	w := v.NewWriter(t.Context(), prefix, parent)
	must(t, w.File("disk", int64(len(content)), nil).Write(0, content))
	wantDisk(t, commit(t, w), nil, content)
	if added := w.Added(); added < BlockSize || added > BlockSize+pageSize {
		t.Errorf("one new block among moved ones added %d bytes", added)
	}
}

func TestHundredGenerationsKeepFewPacks(t *testing.T) {
	const generations = 100
	v, content := newVault(t), make([]byte, generations*BlockSize)
	var parent *Manifest
	for i := range generations {
		// Each generation leaves a page that stays live for good.
		copy(content[i*BlockSize:], noise(byte(i), pageSize))
		m := save(t, v, parent, content)
		if parent != nil {
			must(t, parent.Retire(t.Context(), everything, m))
		}
		parent = m
		if len(m.Packs) > 10 {
			t.Fatalf("generation %d needs %d packs", i, len(m.Packs))
		}
	}
	wantDisk(t, parent, nil, content)
	if n := len(objects(t, v, prefix)); n != len(parent.Packs)+1 {
		t.Errorf("the bucket has %d objects for one manifest and %d packs", n, len(parent.Packs))
	}
}

func TestMostlyDeadPackIsLetGo(t *testing.T) {
	v, content := newVault(t), noise(1, 16*BlockSize)
	first := save(t, v, nil, content)
	last := save(t, v, save(t, v, first, content[:BlockSize]), content[:BlockSize])
	for name := range first.Packs {
		if last.Packs[name] > 0 {
			t.Errorf("one block in sixteen still holds on to %s", name)
		}
	}
}

func TestKeptPiecesOutliveTheirManifest(t *testing.T) {
	v := newVault(t)
	content := slices.Concat(noise(1, BlockSize), make([]byte, BlockSize), noise(2, BlockSize), noise(3, 100))
	clear(content[2*BlockSize+pageSize:][:pageSize])
	old := save(t, v, nil, content)

	w := v.NewWriter(t.Context(), prefix, nil)
	file := w.File("disk", int64(len(content)), nil)
	copy(content, noise(4, BlockSize))
	must(t, file.Write(0, content[:BlockSize]))
	for i := int64(1); i < 4; i++ {
		file.Keep(old.Piece("disk", i))
	}
	m := commit(t, w)
	must(t, old.Retire(t.Context(), everything, m))

	wantDisk(t, m, nil, content)
	for i, want := range slices.Collect(slices.Chunk(content, BlockSize)) {
		if got, err := m.Piece("disk", int64(i)).Read(t.Context()); err != nil || !bytes.Equal(got, want) {
			t.Errorf("piece %d is not the %d bytes stored: %d bytes, %v", i, len(want), len(got), err)
		}
	}
}

func TestRetireSparesSurvivors(t *testing.T) {
	v := newVault(t)
	a, b, c := noise(1, BlockSize), noise(2, BlockSize), noise(3, BlockSize)
	old := save(t, v, save(t, v, save(t, v, nil, a), slices.Concat(a, b)), slices.Concat(a, b, c))
	keepsA, keepsB := save(t, v, old, a), save(t, v, old, b)
	before := len(objects(t, v, prefix))

	must(t, old.Retire(t.Context(), everything, keepsA, old))
	wantDisk(t, old, nil, slices.Concat(a, b, c))

	must(t, old.Retire(t.Context(), everything, nil, keepsA, keepsB))
	wantDisk(t, keepsA, nil, a)
	wantDisk(t, keepsB, nil, b)
	if removed := before - len(objects(t, v, prefix)); removed != 2 {
		t.Errorf("%d objects were removed, want the manifest and the pack that only it used", removed)
	}
}

func TestMetaRoundTrips(t *testing.T) {
	v := newVault(t)
	written, err := v.NewWriter(t.Context(), prefix, nil).Commit(map[string]int{"processes": 3})
	must(t, err)
	m, err := v.Load(t.Context(), written.Ref())
	must(t, err)
	var meta struct{ Processes int }
	if err := m.ReadMeta(&meta); err != nil || meta.Processes != 3 {
		t.Errorf("got %+v, %v", meta, err)
	}
}

var errOutage = errors.New("the bucket is down")

// failingBucket stores every Put, but answers only the first few.
type failingBucket struct {
	bucket.Bucket
	answers atomic.Int32
}

func (b *failingBucket) Put(ctx context.Context, key string, data []byte) error {
	if err := b.Bucket.Put(ctx, key, data); err != nil || b.answers.Add(-1) >= 0 {
		return err
	}
	return errOutage
}

func TestAbortAfterAFailingBucketLeavesOnlyTheParent(t *testing.T) {
	for name, c := range map[string]struct {
		size    int
		answers int32
	}{
		"a full pack":   {packBytes + 10*BlockSize, 0},
		"the last pack": {2 * BlockSize, 0},
		"the manifest":  {2 * BlockSize, 1},
	} {
		t.Run(name, func(t *testing.T) {
			v, content := newVault(t), noise(1, c.size)
			parent := save(t, v, nil, content[:BlockSize])
			before := objects(t, v, prefix)
			failing := &failingBucket{Bucket: v.bucket}
			failing.answers.Store(c.answers)
			ctx, cancel := context.WithCancel(t.Context())
			w := (&Vault{bucket: failing, key: v.key}).NewWriter(ctx, prefix, parent)
			// Commit must fail even for a caller that missed a failed Write.
			_ = w.File("disk", int64(c.size), nil).Write(0, content)
			if _, err := w.Commit(nil); !errors.Is(err, errOutage) {
				t.Errorf("Commit: %v", err)
			}
			cancel()
			w.Abort()
			if after := objects(t, v, prefix); !maps.EqualFunc(before, after, bytes.Equal) {
				t.Errorf("the bucket holds %v", slices.Collect(maps.Keys(after)))
			}
		})
	}
}

func everything(string) bool { return true }
