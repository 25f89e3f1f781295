//go:build linux

// Package mirror keeps a copy of a large sparse file, and brings it up to date by writing only what has changed.
package mirror

import (
	"context"
	"hash/maphash"
	"os"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

const (
	blockSize = 64 << 10
	// stretchBlocks are read at a time. They fit a processor's cache.
	stretchBlocks = 4
	maxReaders    = 8

	// Two sums that no data has.
	zeros, unknown = 0, 1
)

// Mirror is used from one goroutine.
type Mirror struct {
	original, copy string
	// seed is a secret from whoever writes the original, who so cannot aim at a collision.
	seed maphash.Seed
	sums []uint64 // of each block of the copy
}

// New returns a mirror whose copy the first Update makes. The original must keep its size.
func New(original, copy string) *Mirror {
	return &Mirror{original: original, copy: copy, seed: maphash.MakeSeed()}
}

// Update makes the copy equal to an original that holds still. With one that does not, it leaves less for next time.
func (m *Mirror) Update(ctx context.Context) error {
	from, err := os.Open(m.original)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(m.copy, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer to.Close()
	info, err := from.Stat()
	if err != nil {
		return err
	}
	if m.sums == nil {
		if err := to.Truncate(info.Size()); err != nil {
			return err
		}
		m.sums = make([]uint64, (info.Size()+blockSize-1)/blockSize)
	}
	stretches, err := m.stretchesWithData(from)
	if err != nil {
		return err
	}

	var taken atomic.Int64
	readers, ctx := errgroup.WithContext(ctx)
	for range min(runtime.GOMAXPROCS(0), maxReaders) {
		readers.Go(func() error {
			buffer := make([]byte, stretchBlocks*blockSize)
			for next := taken.Add(1); next <= int64(len(stretches)) && ctx.Err() == nil; next = taken.Add(1) {
				offset := stretches[next-1] * int64(len(buffer))
				data := buffer[:min(int64(len(buffer)), info.Size()-offset)]
				if _, err := from.ReadAt(data, offset); err != nil {
					return err
				}
				if err := m.write(to, offset, data); err != nil {
					return err
				}
			}
			return context.Cause(ctx)
		})
	}
	return readers.Wait()
}

// stretchesWithData returns the numbers of those in which the original or the copy has anything.
func (m *Mirror) stretchesWithData(original *os.File) (stretches []int64, err error) {
	const size = stretchBlocks * blockSize
	for offset := int64(0); ; {
		start, end, err := sparse.NextExtent(original, offset)
		if err != nil {
			return nil, err
		}
		if start >= end {
			break
		}
		for stretch := start / size; stretch*size < end; stretch++ {
			stretches = append(stretches, stretch)
		}
		offset = end
	}
	for block, sum := range m.sums {
		if sum != zeros {
			stretches = append(stretches, int64(block/stretchBlocks))
		}
	}
	slices.Sort(stretches)
	return slices.Compact(stretches), nil
}

// write puts those blocks of data in the copy that it lacks.
func (m *Mirror) write(to *os.File, offset int64, data []byte) error {
	for block := range slices.Chunk(data, blockSize) {
		known := &m.sums[offset/blockSize]
		if sum := m.sumOf(block); sum != *known {
			*known = unknown
			if err := writeBlock(to, offset, block, sum == zeros); err != nil {
				return err
			}
			*known = sum
		}
		offset += blockSize
	}
	return nil
}

func (m *Mirror) sumOf(block []byte) uint64 {
	for page := range slices.Chunk(block, sparse.PageSize) {
		if !sparse.IsZero(page) {
			return max(maphash.Bytes(m.seed, block), unknown+1)
		}
	}
	return zeros
}

func writeBlock(to *os.File, offset int64, block []byte, zero bool) error {
	const punchHole = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
	if zero && unix.Fallocate(int(to.Fd()), punchHole, offset, int64(len(block))) == nil {
		return nil
	}
	_, err := to.WriteAt(block, offset)
	return err
}
