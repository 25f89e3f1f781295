package snapshot

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
)

// packsInFlight bounds the memory of one read or write.
const packsInFlight = 4

var zeroBlock [BlockSize]byte

// Extract writes the named files' stored pages over their targets, which
// already hold the base. It calls WriteAt from several goroutines.
func (m *Manifest) Extract(ctx context.Context, targets map[string]io.WriterAt) error {
	type job struct {
		*block
		target io.WriterAt
		size   int64
	}
	byPack := map[string][]job{}
	for name, target := range targets {
		f := m.Files[name]
		if f == nil {
			return damaged(string(m.ref), fmt.Sprintf("has no file %q", name))
		}
		for _, b := range f.Blocks {
			byPack[b.Pack] = append(byPack[b.Pack], job{b, target, f.Size})
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(packsInFlight)
	for name, jobs := range byPack {
		group.Go(func() error {
			return m.vault.withPack(ctx, name, func(pack []byte) error {
				for _, j := range jobs {
					if ctx.Err() != nil {
						return context.Cause(ctx)
					}
					if err := m.vault.apply(j.block, pack, j.target, j.Index*BlockSize, j.size); err != nil {
						return err
					}
				}
				return nil
			})
		})
	}
	return group.Wait()
}

// apply writes a block's pages at start in a target of the given size.
func (v *Vault) apply(b *block, pack []byte, target io.WriterAt, start, size int64) error {
	writeRuns := func(mask uint16, source []byte) error {
		for page := 0; mask>>page != 0; page++ {
			first := page
			for mask>>page&1 == 1 {
				page++
			}
			offset := start + int64(first)*pageSize
			n := min(int64(page-first)*pageSize, size-offset, int64(len(source)))
			if n <= 0 {
				continue
			}
			if _, err := target.WriteAt(source[:n], offset); err != nil {
				return err
			}
			source = source[n:]
		}
		return nil
	}
	if b.Pages != 0 {
		plain, err := v.openChunk(b.chunk, pack)
		if err != nil {
			return err
		}
		if err := writeRuns(b.Pages, plain); err != nil {
			return err
		}
	}
	return writeRuns(b.Zeros, zeroBlock[:])
}

// chunkPlace ties a chunk to its offset, so that none can be moved within a pack.
func chunkPlace(offset int) []byte { return binary.BigEndian.AppendUint64(nil, uint64(offset)) }

func (v *Vault) openChunk(c chunk, pack []byte) ([]byte, error) {
	if c.Offset+c.Length > len(pack) {
		return nil, damaged(c.Pack, "is cut short")
	}
	packed, err := v.cipher(c.Pack).Open(nil, nil, pack[c.Offset:c.Offset+c.Length], chunkPlace(c.Offset))
	if err != nil {
		return nil, damaged(c.Pack, fmt.Sprintf("fails its integrity check at byte %d", c.Offset))
	}
	return decoder.DecodeAll(packed, nil)
}

// Piece is one BlockSize of a stored file that has no base. It is fetched only when read.
type Piece struct {
	from   *Manifest
	block  *block // nil if it is all zeros
	length int64
}

// Piece returns the piece of the named file that starts at index times BlockSize.
func (m *Manifest) Piece(name string, index int64) *Piece {
	p := &Piece{from: m}
	if f := m.Files[name]; f != nil {
		p.length = max(0, min(BlockSize, f.Size-index*BlockSize))
		byIndex := func(b *block, index int64) int { return cmp.Compare(b.Index, index) }
		if i, found := slices.BinarySearchFunc(f.Blocks, index, byIndex); found {
			p.block = f.Blocks[i]
		}
	}
	return p
}

func (p *Piece) Read(ctx context.Context) ([]byte, error) {
	data := make(Buffer, p.length)
	if p.block == nil {
		return data, nil
	}
	m := p.from
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.lastName == p.block.Pack && m.vault.apply(p.block, m.lastPack, data, 0, p.length) == nil {
		return data, nil
	}
	err := m.vault.withPack(ctx, p.block.Pack, func(pack []byte) error {
		m.lastName, m.lastPack = p.block.Pack, pack
		return m.vault.apply(p.block, pack, data, 0, p.length)
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}

// Buffer is a target for [Manifest.Extract] in memory, as long as the file.
type Buffer []byte

func (b Buffer) WriteAt(data []byte, offset int64) (int, error) { return copy(b[offset:], data), nil }

// CachePacks keeps a copy of each tenant's pack that is written or read, encrypted as it is, in packs-v1
// below the folder cache, whose size package hostcache limits. It must be called before [Store.Tenant].
func (s *Store) CachePacks(cache string) { s.cache = packCache(filepath.Join(cache, "packs-v1")) }

// packCache is a folder, or empty for none. Nothing in it is trusted, so
// copies are neither synced nor locked, and no failure of it matters.
type packCache string

func (c packCache) path(name string) string {
	return fmt.Sprintf("%s/%x", c, sha256.Sum256([]byte(name)))
}

func (c packCache) get(name string) (pack []byte, found bool) {
	if c == "" {
		return nil, false
	}
	pack, err := os.ReadFile(c.path(name))
	_ = os.Chtimes(c.path(name), time.Time{}, time.Now()) // the time of its last use
	return pack, err == nil
}

func (c packCache) add(name string, pack []byte) {
	if c == "" {
		return
	}
	_ = os.MkdirAll(string(c), 0o700) // or the write fails
	if os.WriteFile(c.path(name), pack, 0o600) != nil {
		c.drop(name)
	}
}

func (c packCache) drop(name string) {
	if c != "" {
		_ = os.Remove(c.path(name))
	}
}

// withPack calls use with a pack's bytes, which are nil if there is no name. If use finds
// a cached copy damaged, that is dropped and use is called again, with the bucket's.
func (v *Vault) withPack(ctx context.Context, name string, use func(pack []byte) error) error {
	if name == "" {
		return use(nil)
	}
	if pack, found := v.cache.get(name); found {
		if err := use(pack); !errors.Is(err, protocol.ErrSnapshotDamaged) {
			return err
		}
		v.cache.drop(name)
	}
	pack, err := v.fetch(ctx, name)
	if err != nil {
		return err
	}
	if err := use(pack); err != nil {
		return err
	}
	v.cache.add(name, pack)
	return nil
}
