//go:build linux

package collect

import (
	"bytes"
	"slices"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

func TestManifestLargerThanAnObjectIsKeptAndThenCollected(t *testing.T) {
	w, description := newWorld(t), noise(1, bucket.MaxObjectBytes+1)
	m, err := w.vault.NewWriter(t.Context(), session("a")+"machine/").Commit(description)
	must(t, err)
	w.set(session("a"), fields{"id": "a", "state": "paused", "machine": m.Ref()})
	before := w.stored()
	w.scans(2)
	if after := w.stored(); !slices.Equal(before, after) {
		t.Errorf("of %q, collection left %q", before, after)
	}
	var loaded []byte
	must(t, w.machine(session("a")).ReadMeta(&loaded))
	if !bytes.Equal(loaded, description) {
		t.Error("the description has changed")
	}
	w.end("a")
	w.scans(3)
	w.wantOnly()
}
