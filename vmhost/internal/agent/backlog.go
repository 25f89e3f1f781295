//go:build linux

package agent

import (
	"slices"
	"sync"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// backlog is the bytes of a stream from start to end. They lie in blocks that are used again,
// so that a flood is neither copied nor collected as garbage. The zero backlog is empty.
type backlog struct {
	start, end int64
	blocks     []*block // the first holds start
}

// block is the bytes of a stream from a multiple of its size on.
type block [blockSize]byte

const blockSize = guest.BestData

var spareBlocks = sync.Pool{New: func() any { return new(block) }}

func (b *backlog) len() int { return int(b.end - b.start) }

func (b *backlog) index(offset int64) int { return int(offset/blockSize - b.start/blockSize) }

// room returns where the next bytes go. Its caller may fill it while others read and drop, and then moves end.
func (b *backlog) room() []byte {
	if b.index(b.end) == len(b.blocks) {
		b.blocks = append(b.blocks, spareBlocks.Get().(*block))
	}
	return b.blocks[b.index(b.end)][b.end%blockSize:]
}

func (b *backlog) add(data []byte) {
	for len(data) > 0 {
		n := copy(b.room(), data)
		b.end, data = b.end+int64(n), data[n:]
	}
}

// from returns some of the bytes at offset, which is in the backlog. They are valid until they are dropped.
func (b *backlog) from(offset int64) []byte {
	data := b.blocks[b.index(offset)][offset%blockSize:]
	return data[:min(int64(len(data)), b.end-offset)]
}

// drop forgets the bytes before offset.
func (b *backlog) drop(offset int64) {
	offset = max(b.start, min(offset, b.end))
	spent := b.index(offset)
	for _, block := range b.blocks[:spent] {
		spareBlocks.Put(block)
	}
	b.start, b.blocks = offset, slices.Delete(b.blocks, 0, spent)
}
