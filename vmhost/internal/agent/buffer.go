//go:build linux

package agent

import (
	"slices"
	"sync"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// streamBuffer is the bytes of a stream from start to end. They lie in blocks that are used again,
// so that a flood is neither copied nor collected as garbage. The zero value is empty.
type streamBuffer struct {
	start, end int64
	blocks     []*block // the first holds start
}

// block is the bytes of a stream from a multiple of its size on.
type block [blockSize]byte

const blockSize = guest.BestData

var blockPool = sync.Pool{New: func() any { return new(block) }}

func (b *streamBuffer) len() int { return int(b.end - b.start) }

func (b *streamBuffer) index(offset int64) int { return int(offset/blockSize - b.start/blockSize) }

// room returns where the next bytes go. Its caller may fill it while others read and drop, and then moves end.
func (b *streamBuffer) room() []byte {
	if b.index(b.end) == len(b.blocks) {
		b.blocks = append(b.blocks, blockPool.Get().(*block))
	}
	return b.blocks[b.index(b.end)][b.end%blockSize:]
}

func (b *streamBuffer) add(data []byte) {
	for len(data) > 0 {
		n := copy(b.room(), data)
		b.end += int64(n)
		data = data[n:]
	}
}

// from returns some of the bytes at offset, which is in the buffer. They are valid until they are dropped.
func (b *streamBuffer) from(offset int64) []byte {
	data := b.blocks[b.index(offset)][offset%blockSize:]
	return data[:min(int64(len(data)), b.end-offset)]
}

// drop forgets the bytes before offset.
func (b *streamBuffer) drop(offset int64) {
	offset = max(b.start, min(offset, b.end))
	spent := b.index(offset)
	for _, block := range b.blocks[:spent] {
		blockPool.Put(block)
	}
	b.start = offset
	b.blocks = slices.Delete(b.blocks, 0, spent)
}
