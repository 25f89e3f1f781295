package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	pageSize = 4096
	// BlockSize is the unit of storage and of reuse: sixteen pages.
	BlockSize = 16 * pageSize

	maxManifestBytes = 1 << 30
)

// Manifest is the flat index of one snapshot. It never changes.
type Manifest struct {
	ref   Ref
	vault *Vault
	index

	mu       sync.Mutex // reading piece after piece fetches each pack once
	lastName string
	lastPack []byte
}

type index struct {
	// Packs has the size of every pack that a block refers to.
	Packs map[string]int   `json:"packs"`
	Files map[string]*file `json:"files"`
	Meta  json.RawMessage  `json:"meta"`
}

type file struct {
	Size   int64    `json:"size"`
	Blocks []*block `json:"blocks"` // ordered by Index
}

// block is one BlockSize of a file. Bit n of a mask is its page n. A page in
// neither mask is the base's, or zero if the file has no base.
type block struct {
	Index int64  `json:"index"`
	Pages uint16 `json:"pages,omitempty"` // stored in the chunk, one after another
	Zeros uint16 `json:"zeros,omitempty"`
	chunk
}

// chunk is where some compressed, encrypted bytes lie.
type chunk struct {
	Pack   string `json:"pack,omitempty"`
	Offset int    `json:"offset,omitempty"`
	Length int    `json:"length,omitempty"`
	Sum    []byte `json:"sum,omitempty"` // SHA-256 of the plain bytes
}

// Neither constructor can fail with these options.
var (
	encoder, _ = zstd.NewWriter(nil,
		zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20))
	decoder, _ = zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxManifestBytes))
)

func (v *Vault) Load(ctx context.Context, ref Ref) (*Manifest, error) {
	sealed, err := v.fetch(ctx, string(ref))
	if err != nil {
		return nil, err
	}
	packed, err := v.Unseal(string(ref), sealed)
	if err != nil {
		return nil, err
	}
	m := &Manifest{ref: ref, vault: v}
	plain, err := decoder.DecodeAll(packed, nil)
	if err != nil || json.Unmarshal(plain, &m.index) != nil {
		return nil, damaged(string(ref), "is not a manifest")
	}
	return m, nil
}

func (m *Manifest) Ref() Ref { return m.ref }

// ReadMeta decodes the value that was given to [Writer.Commit].
func (m *Manifest) ReadMeta(into any) error {
	if err := json.Unmarshal(m.Meta, into); err != nil {
		return damaged(string(m.ref), fmt.Sprintf("has an unreadable description (%v)", err))
	}
	return nil
}

func (m *Manifest) Sizes() map[string]int64 {
	sizes := map[string]int64{}
	for name, f := range m.Files {
		sizes[name] = f.Size
	}
	return sizes
}

// Bytes returns the size of the packs that the snapshot uses, which others may use too.
func (m *Manifest) Bytes() (total int64) {
	for _, size := range m.Packs {
		total += int64(size)
	}
	return total
}

// Retire deletes the manifest and those of its packs that no survivor uses.
// Every other snapshot that could use them must be among the survivors, which may include nil.
func (m *Manifest) Retire(ctx context.Context, survivors ...*Manifest) error {
	unused := maps.Clone(m.Packs)
	for _, survivor := range survivors {
		if survivor == nil {
			continue
		}
		if survivor.ref == m.ref {
			return nil
		}
		maps.DeleteFunc(unused, func(name string, _ int) bool { return survivor.Packs[name] > 0 })
	}
	return m.vault.remove(ctx, append(slices.Collect(maps.Keys(unused)), string(m.ref)))
}

func (v *Vault) remove(ctx context.Context, names []string) error {
	var failures []error
	for _, name := range names {
		v.cache.drop(name)
		failures = append(failures, v.bucket.Delete(ctx, name))
	}
	return errors.Join(failures...)
}
