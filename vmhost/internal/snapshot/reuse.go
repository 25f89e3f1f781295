package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// inherit makes known those of the parents' reusable chunks whose packs are in the bucket.
func (w *Writer) inherit(parents []*Manifest) error {
	sizes := map[string]int{}
	for _, parent := range parents {
		maps.Copy(sizes, parent.Packs)
	}
	missing, err := w.vault.missing(w.ctx, slices.Collect(maps.Keys(sizes)))
	if err != nil {
		return err
	}
	known := map[string]chunk{}
	for _, parent := range slices.Backward(parents) { // so that the first to have a chunk gives it
		for sum, c := range parent.reusable(w.prefix) {
			if !missing[c.Pack] {
				known[sum] = c
			}
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.known, w.missing = known, missing
	maps.Copy(w.sizes, sizes)
	return nil
}

// putBack returns to the bucket, from the cache, a missing pack that a kept piece lies in. If there is no sound
// copy, that piece stays unreadable. The pack is the parent's, so it does not count as written.
func (w *Writer) putBack(c chunk) error {
	delete(w.missing, c.Pack)
	pack, _ := w.vault.cache.get(c.Pack)
	if _, err := w.vault.openChunk(c, pack); err != nil || len(pack) != w.sizes[c.Pack] {
		return nil
	}
	if err := w.vault.bucket.Put(w.ctx, c.Pack, pack); err != nil {
		return fmt.Errorf("put %s back: %w", c.Pack, err)
	}
	return nil
}

// reusable returns, by their sums, the chunks that a successor under prefix may point at.
//
// Of the packs under prefix it leaves out those that are mostly dead, and small ones once there
// are many, so that a long line of pauses makes neither the bucket nor a wake grow. Packs that
// lie elsewhere are shared, and every fork would make its own copy of what is left out. So
// those are kept, unless a long line of forks has gathered very many poor ones.
func (m *Manifest) reusable(prefix string) map[string]chunk {
	if m.partial != nil {
		return m.partial.chunks
	}
	const smallPack, manySmall, manyInherited = packBytes / 4, 8, 24
	live := m.chunkBytes()
	skipped := map[string]bool{}
	var small, inherited []string
	for name, bytes := range live {
		switch {
		case bytes >= smallPack:
		case !strings.HasPrefix(name, prefix):
			inherited = append(inherited, name)
		default:
			small = append(small, name)
			skipped[name] = bytes < m.Packs[name]/4
		}
	}
	if len(small) > manySmall {
		for _, name := range small {
			skipped[name] = true
		}
	}
	slices.SortFunc(inherited, func(a, b string) int { return cmp.Compare(live[b], live[a]) })
	for _, name := range inherited[min(manyInherited, len(inherited)):] {
		skipped[name] = true
	}
	chunks := map[string]chunk{}
	for c := range m.chunks() {
		if !skipped[c.Pack] {
			chunks[string(c.Sum)] = c
		}
	}
	return chunks
}

// Rewrite stores, under prefix, an equal snapshot that does without the given packs.
func (m *Manifest) Rewrite(ctx context.Context, prefix string, without []string) (*Manifest, error) {
	w := m.vault.NewWriter(ctx, prefix)
	maps.Copy(w.sizes, m.Packs)
	byPack := map[string][]*block{}
	for name, f := range m.Files {
		copied := &file{Size: f.Size}
		for _, b := range f.Blocks {
			b := new(*b)
			copied.Blocks = append(copied.Blocks, b)
			byPack[b.Pack] = append(byPack[b.Pack], b)
		}
		w.index.Files[name] = copied
	}
	for _, name := range without {
		if err := w.move(name, byPack[name]); err != nil {
			w.Abort()
			return nil, err
		}
	}
	rewritten, err := w.Commit(m.Meta)
	if err != nil {
		w.Abort()
	}
	return rewritten, err
}

// move stores anew the chunks of blocks, which lie in the named pack.
func (w *Writer) move(name string, blocks []*block) error {
	if len(blocks) == 0 {
		return nil
	}
	// What is about to be deleted has no place in the cache.
	pack, err := w.vault.fetch(w.ctx, name)
	if err != nil {
		return err
	}
	for _, b := range blocks {
		pages, err := w.vault.openChunk(b.chunk, pack)
		if err != nil {
			return err
		}
		if err := w.store(b, pages); err != nil {
			return err
		}
	}
	return nil
}
