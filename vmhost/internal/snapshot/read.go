package snapshot

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"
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

// Read returns the piece's bytes.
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

// WriteAt implements [io.WriterAt].
func (b Buffer) WriteAt(data []byte, offset int64) (int, error) { return copy(b[offset:], data), nil }
