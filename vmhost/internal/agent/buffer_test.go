//go:build linux

package agent

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestBufferKeepsJustWhatIsNotDropped(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	stream := make([]byte, 40*blockSize)
	_, _ = source.Read(stream)
	sizes := []int64{0, 1, 100, blockSize - 101, blockSize - 1, blockSize, 2 * blockSize}
	var b streamBuffer
	for dropped := int64(0); b.end < int64(len(stream))-3*blockSize; {
		b.add(stream[b.end:][:sizes[random.IntN(len(sizes))]])
		// Room that is being filled outlasts a drop.
		room := b.room()
		upTo := b.end + 1 - sizes[random.IntN(len(sizes))]
		b.drop(upTo)
		dropped = max(dropped, min(upTo, b.end))
		b.end += int64(copy(room, stream[b.end:][:random.IntN(2)]))

		var kept []byte
		for offset := b.start; offset < b.end; offset = b.start + int64(len(kept)) {
			kept = append(kept, b.from(offset)...)
		}
		if !bytes.Equal(kept, stream[dropped:b.end]) || len(b.blocks) > b.len()/blockSize+2 {
			t.Fatalf("from %d to %d, it has %d bytes in %d blocks, or the wrong ones",
				dropped, b.end, len(kept), len(b.blocks))
		}
	}
}
