package snapshot

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
)

// Live returns how many bytes of each of its packs the snapshot uses.
func (m *Manifest) Live() map[string]int {
	type place struct {
		pack   string
		offset int
	}
	seen, live := map[place]bool{}, map[string]int{}
	for _, f := range m.Files {
		for _, b := range f.Blocks {
			if at := (place{b.Pack, b.Offset}); b.Pages != 0 && !seen[at] {
				seen[at] = true
				live[b.Pack] += b.Length
			}
		}
	}
	return live
}

// reusable returns, by their sums, the chunks that a successor under prefix may point at.
//
// Of the packs under prefix it leaves out those that are mostly dead, and small ones once there
// are many, so that a long line of pauses makes neither the bucket nor a wake grow. Packs that
// lie elsewhere are shared, and every fork would make its own copy of what is left out. So
// those are kept, unless a long line of forks has gathered very many poor ones.
func (m *Manifest) reusable(prefix string) map[string]chunk {
	const smallPack, manySmall, manyInherited = packBytes / 4, 8, 24
	live, left := m.Live(), map[string]bool{}
	var small, inherited []string
	for name, bytes := range live {
		switch {
		case bytes >= smallPack:
		case !strings.HasPrefix(name, prefix):
			inherited = append(inherited, name)
		default:
			small, left[name] = append(small, name), bytes < m.Packs[name]/4
		}
	}
	if len(small) > manySmall {
		for _, name := range small {
			left[name] = true
		}
	}
	slices.SortFunc(inherited, func(a, b string) int { return cmp.Compare(live[b], live[a]) })
	for _, name := range inherited[min(manyInherited, len(inherited)):] {
		left[name] = true
	}
	chunks := map[string]chunk{}
	for _, f := range m.Files {
		for _, b := range f.Blocks {
			if b.Pages != 0 && !left[b.Pack] {
				chunks[string(b.Sum)] = b.chunk
			}
		}
	}
	return chunks
}

// Rewrite stores, under prefix, an equal snapshot that does without the given packs.
func (m *Manifest) Rewrite(ctx context.Context, prefix string, without []string) (*Manifest, error) {
	w := m.vault.NewWriter(ctx, prefix, nil)
	maps.Copy(w.sizes, m.Packs)
	byPack := map[string][]*block{}
	for name, f := range m.Files {
		twin := &file{Size: f.Size}
		for _, b := range f.Blocks {
			b := new(*b)
			twin.Blocks, byPack[b.Pack] = append(twin.Blocks, b), append(byPack[b.Pack], b)
		}
		w.index.Files[name] = twin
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
		if err == nil {
			err = w.store(b, pages)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
