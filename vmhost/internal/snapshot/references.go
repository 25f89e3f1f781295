package snapshot

import (
	"iter"
	"maps"
)

// Ref is the key of a manifest in the bucket.
type Ref string

// Referrer is a stored record that keeps manifests alive. Collection deletes what none of them lists.
type Referrer interface {
	// References returns the value of every field of type [Ref], at any depth. Some may be empty.
	References() []Ref
}

// Live returns the packs that the snapshot refers to, with how many bytes of each it uses.
// The parts of a large index count as packs. A manifest keeps nothing else alive, whatever its meta names.
func (m *Manifest) Live() map[string]int {
	live := m.chunkBytes()
	maps.Copy(live, m.parts)
	return live
}

// chunkBytes returns how many bytes of each pack the blocks use.
func (m *Manifest) chunkBytes() map[string]int {
	type place struct {
		pack   string
		offset int
	}
	seen := map[place]bool{}
	live := map[string]int{}
	for c := range m.chunks() {
		if at := (place{c.Pack, c.Offset}); !seen[at] {
			seen[at] = true
			live[c.Pack] += c.Length
		}
	}
	return live
}

// chunks yields the chunk of every block that has one.
func (x *index) chunks() iter.Seq[chunk] {
	return func(yield func(chunk) bool) {
		for _, f := range x.Files {
			for _, b := range f.Blocks {
				if b.Pages != 0 && !yield(b.chunk) {
					return
				}
			}
		}
	}
}
