package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

const (
	pageSize = 4096
	// BlockSize is the unit of storage and of reuse: sixteen pages.
	BlockSize = 16 * pageSize

	// maxManifestBytes bounds a plain index. A block takes under 300 bytes, so a file of 1 TiB takes under 5 GiB.
	maxManifestBytes = 64 << 30
)

// Manifest is the flat index of one snapshot. It never changes.
type Manifest struct {
	ref   Ref
	vault *Vault
	index
	parts   map[string]int // the sizes of the objects that hold the index, if one is too small
	partial *partial       // nil, unless [Writer.Suspend] has made it

	mu       sync.Mutex // reading piece after piece fetches each pack once
	lastName string
	lastPack []byte
}

// partial is what a suspended writer has left in the bucket.
type partial struct {
	written []string         // every object that may have been put
	chunks  map[string]chunk // of the packs that surely have been, by sum
}

type index struct {
	// Packs has the size of every pack that a block refers to and, once loaded, of every part of the index.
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
	packed, parts, err := v.fetchIndex(ctx, string(ref))
	if err != nil {
		return nil, err
	}
	var x index
	plain, err := decoder.DecodeAll(packed, nil)
	if err != nil || json.Unmarshal(plain, &x) != nil {
		return nil, damaged(string(ref), "is not a manifest")
	}
	return v.manifest(ref, x, parts), nil
}

// manifest counts the parts of an index among its packs, so that whatever keeps or deletes those takes them in.
func (v *Vault) manifest(ref Ref, x index, parts map[string]int) *Manifest {
	maps.Copy(x.Packs, parts)
	return &Manifest{ref: ref, vault: v, index: x, parts: parts}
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

// objects returns the names of all that the snapshot consists of, the manifest last.
func (m *Manifest) objects() []string {
	if m.partial != nil {
		return slices.Clone(m.partial.written)
	}
	return append(slices.Collect(maps.Keys(m.Packs)), string(m.ref))
}

// Whole reports whether the manifest and all its packs are in the bucket. It reads none of them.
func (m *Manifest) Whole(ctx context.Context) (bool, error) {
	missing, err := m.vault.missing(ctx, m.objects())
	if err != nil {
		return false, err
	}
	return len(missing) == 0, nil
}

// missing returns those of the named objects that the bucket lacks. It lists each of their folders once.
func (v *Vault) missing(ctx context.Context, names []string) (map[string]bool, error) {
	missing, folders := map[string]bool{}, map[string]bool{}
	for _, name := range names {
		missing[name] = true
		folders[path.Dir(name)+"/"] = true
	}
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(bucket.Parallel)
	for folder := range folders {
		group.Go(func() error {
			for name, err := range bucket.Keys(ctx, v.bucket, folder, "") {
				if err != nil {
					return fmt.Errorf("list %s: %w", folder, err)
				}
				mu.Lock()
				delete(missing, name)
				mu.Unlock()
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return missing, nil
}

// Retire deletes the manifest and those of its packs that no survivor uses, but only objects for which mine is true.
// Every other snapshot that could use them must be among the survivors, which may include nil.
func (m *Manifest) Retire(ctx context.Context, mine func(object string) bool, survivors ...*Manifest) error {
	used := map[string]bool{}
	for _, survivor := range survivors {
		if survivor == nil {
			continue
		}
		for _, name := range survivor.objects() {
			used[name] = true
		}
	}
	stays := func(name string) bool { return used[name] || !mine(name) }
	return m.vault.remove(ctx, slices.DeleteFunc(m.objects(), stays))
}

func (v *Vault) remove(ctx context.Context, names []string) error {
	var failures []error
	for _, name := range names {
		v.cache.drop(name)
		failures = append(failures, v.bucket.Delete(ctx, name))
	}
	return errors.Join(failures...)
}
