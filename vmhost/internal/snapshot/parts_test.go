package snapshot

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

func splitEveryIndex(t *testing.T) {
	usual := maxPartBytes
	maxPartBytes = 200
	t.Cleanup(func() { maxPartBytes = usual })
}

func TestIndexIsSplitOnlyIfNoObjectCanHoldIt(t *testing.T) {
	v := newVault(t)
	if largest := maxPartBytes + len(v.Seal("name", nil)); largest != bucket.MaxObjectBytes {
		t.Errorf("a manifest in one object may have %d bytes", largest)
	}
	name := string(save(t, v, nil, noise(1, BlockSize)).Ref())
	packed, err := v.Unseal(name, objects(t, v, prefix)[name])
	must(t, err)
	plain, err := decoder.DecodeAll(packed, nil)
	if err != nil || !bytes.HasPrefix(plain, []byte(`{"packs":{`)) {
		t.Errorf("a small manifest holds %.50q (%v)", plain, err)
	}
}

func TestPartsOfAnIndexLiveAndGoWithIt(t *testing.T) {
	splitEveryIndex(t)
	v, content := newVault(t), noise(1, 16*BlockSize)
	first, err := write(t, v, content).Commit(nil)
	must(t, err)
	second := save(t, v, first, content)
	wantOnly(t, v, first, second)
	must(t, first.Retire(t.Context(), everything, second))
	wantOnly(t, v, second)

	live := slices.Collect(maps.Keys(second.Live()))
	if stored := objects(t, v, prefix+"packs/"); len(live) != len(stored) || len(live) < 3 {
		t.Errorf("%d objects are live, of %d", len(live), len(stored))
	}
	rewritten, err := second.Rewrite(t.Context(), prefix, live)
	must(t, err)
	must(t, second.Retire(t.Context(), everything, rewritten))
	wantOnly(t, v, rewritten)
	loaded, err := v.Load(t.Context(), rewritten.Ref())
	must(t, err)
	wantDisk(t, loaded, nil, content)

	w := write(t, v, content, loaded)
	commit(t, w)
	must(t, w.Suspend().Retire(t.Context(), everything))
	must(t, loaded.Retire(t.Context(), everything))
	wantOnly(t, v)
}

func TestSplitIndexIsRefusedWithoutAPartAndByReadersOfOneObject(t *testing.T) {
	splitEveryIndex(t)
	v := newVault(t)
	m := save(t, v, nil, noise(1, 16*BlockSize))
	if _, err := v.fetch(t.Context(), string(m.Ref())); !errors.Is(err, protocol.ErrSnapshotMismatch) {
		t.Errorf("a reader that knows no parts got %v", err)
	}
	part := slices.Collect(maps.Keys(m.parts))[0]
	must(t, v.bucket.Delete(t.Context(), part))
	_, err := v.Load(t.Context(), m.Ref())
	if !errors.Is(err, protocol.ErrSnapshotDamaged) || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want a problem that names %s", err, part)
	}
	if whole, err := m.Whole(t.Context()); whole || err != nil {
		t.Errorf("whole: %v, %v", whole, err)
	}
}
