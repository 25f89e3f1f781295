//go:build linux

package pages

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// history is the saves of one instance, in a real store.
type history struct {
	t          *testing.T
	vault      *snapshot.Vault
	dictionary Dictionary
	slots      *Slots
	last       *snapshot.Manifest
	random     *rand.ChaCha8
}

func newHistory(t *testing.T) *history {
	folder, err := bucket.Open(t.Context(), t.TempDir())
	must(t, err)
	store, err := snapshot.Open(t.Context(), folder, []byte("a master key for the test of pages"))
	must(t, err)
	return &history{t: t, vault: store.Shared(), slots: &Slots{}, random: rand.NewChaCha8([32]byte{})}
}

func (h *history) newPages(count int) (pages [][]byte) {
	data := make([]byte, count*pageSize)
	_, _ = h.random.Read(data)
	return slices.Collect(slices.Chunk(data, pageSize))
}

// save checks that the files come back whole, as they would on another host, and returns how many KiB it stored.
func (h *history) save(files map[string][]byte) int64 {
	t := h.t
	t.Helper()
	saved, restored := t.TempDir(), t.TempDir()
	for name, content := range files {
		must(t, os.WriteFile(filepath.Join(saved, name), content, 0o600))
	}
	writer := h.vault.NewWriter(t.Context(), "test/", h.last)
	must(t, h.slots.Save(t.Context(), saved, h.dictionary, template.Parts(writer)))
	var err error
	h.last, err = writer.Commit(nil)
	must(t, err)
	h.slots = &Slots{}
	must(t, h.slots.Restore(t.Context(), h.last, h.dictionary, restored))
	for name, want := range files {
		if got, err := os.ReadFile(filepath.Join(restored, name)); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("%s came back as %d other bytes (%v)", name, len(got), err)
		}
	}
	return writer.Added() >> 10
}

func TestPagesThatMoveAreStoredOnce(t *testing.T) {
	h := newHistory(t)
	pages := h.newPages(1200)
	files := func() map[string][]byte {
		return map[string][]byte{
			"pages": slices.Concat(pages...), "twice": slices.Concat(pages[:100]...), "empty": nil,
			"short": []byte("less than a page"), "zeros": make([]byte, 3*pageSize+5),
		}
	}
	if stored := h.save(files()); stored < 4800 || stored > 4900 {
		t.Errorf("1,200 distinct pages took %d KiB", stored)
	}
	order := rand.New(h.random)
	for range 6 { // after more, the store gathers its small packs into one
		order.Shuffle(len(pages), func(i, j int) { pages[i], pages[j] = pages[j], pages[i] })
		pages[0] = h.newPages(1)[0]
		if stored := h.save(files()); stored > 150 {
			t.Errorf("one new page among shuffled ones took %d KiB", stored)
		}
	}
}

func TestPagesOfTheDictionaryAreNotStored(t *testing.T) {
	h := newHistory(t)
	known := slices.Concat(slices.Concat(h.newPages(600)...), []byte("and a short last page"))
	h.dictionary = Dictionary{"base": filepath.Join(t.TempDir(), "base")}
	must(t, os.WriteFile(h.dictionary["base"], known, 0o600))
	if stored := h.save(map[string][]byte{"pages": slices.Concat(h.newPages(1)[0], known)}); stored > 8 {
		t.Errorf("one page beside the dictionary's took %d KiB", stored)
	}
}

func TestPagesThatAreGoneLeaveNothing(t *testing.T) {
	h := newHistory(t)
	pages := h.newPages(64)
	h.save(map[string][]byte{"pages": slices.Concat(pages...)})
	for range 10 {
		h.save(map[string][]byte{"pages": slices.Concat(pages[3], slices.Concat(h.newPages(32)...))})
	}
	slots := make(snapshot.Buffer, h.last.Sizes()[slotsPart])
	must(t, h.last.Extract(t.Context(), map[string]io.WriterAt{slotsPart: slots}))
	if bytes.Contains(slots, pages[2]) || len(slots) > 3*blockSlots*pageSize {
		t.Errorf("33 pages take %d slots, or an old one is still there", len(slots)/pageSize)
	}
}
