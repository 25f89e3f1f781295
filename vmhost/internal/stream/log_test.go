package stream

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/berth-sh/berth/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func follow(t rapid.TB, l *Log, offset int64) *Reader {
	t.Helper()
	r, err := l.Follow(offset, make(chan struct{}, 1))
	must(t, err)
	return r
}

func read(t rapid.TB, r *Reader, limit int64) Chunk {
	t.Helper()
	chunk, err := r.Read(context.Background(), limit)
	must(t, err)
	return chunk
}

// drain returns all that a reader has yet to read, and fails at a gap.
func drain(t rapid.TB, r *Reader) (data []byte) {
	t.Helper()
	for !r.CaughtUp() {
		chunk := read(t, r, 1<<20)
		if len(chunk.Data) == 0 {
			t.Fatalf("no data at offset %d, with %d bytes missed", chunk.Offset, chunk.Missed)
		}
		data = append(data, chunk.Data...)
	}
	return data
}

func TestEveryByteIsReadOrReportedMissed(t *testing.T) {
	output := noise(8 << 20)
	rapid.Check(t, func(t *rapid.T) {
		retain := rapid.Int64Range(1, 4*segmentBytes).Draw(t, "retain")
		l := NewLog(nil, retain)
		var next int64
		for range 8 {
			size := rapid.SampledFrom([]int{0, 1, 1000, segmentBytes - 1, segmentBytes, trimSlack}).Draw(t, "size")
			l.Append(t.Context(), output[l.End():][:size])
			if weight := l.Weight(); weight < min(retain, l.End()) || weight > retain+trimSlack+segmentBytes {
				t.Fatalf("the log holds %d of %d bytes, retaining %d", weight, l.End(), retain)
			}
			r := follow(t, l, next)
			for _, limit := range rapid.SliceOfN(rapid.Int64Range(0, 2*segmentBytes), 0, 4).Draw(t, "limits") {
				chunk := read(t, r, limit)
				if chunk.Offset != next+chunk.Missed || int64(len(chunk.Data)) > limit ||
					!bytes.HasPrefix(output[chunk.Offset:], chunk.Data) {
					t.Fatalf("at %d, got %d bytes at %d after missing %d", next, len(chunk.Data), chunk.Offset,
						chunk.Missed)
				}
				if limit > 0 && next < l.End() && len(chunk.Data) == 0 && chunk.Missed == 0 {
					t.Fatalf("got nothing at %d of %d", next, l.End())
				}
				next = chunk.Offset + int64(len(chunk.Data))
			}
			r.Close()
		}
	})
}

func TestOffsetOutsideTheStreamIsRefused(t *testing.T) {
	l := NewLog(nil, 1<<20)
	l.Append(t.Context(), []byte("abc"))
	for _, offset := range []int64{-1, 4} {
		if _, err := l.Follow(offset, nil); !errors.Is(err, protocol.ErrInvalidRequest) {
			t.Errorf("offset %d: %v", offset, err)
		}
	}
}

func TestPipeSparesItsReaderUpToTheOverrun(t *testing.T) {
	l, output := NewLog(nil, segmentBytes), noise(pipeOverrun)
	r := follow(t, l, 0)
	l.Append(t.Context(), output)
	if !bytes.Equal(drain(t, r), output) {
		t.Error("the reader got other bytes")
	}
	l.Append(t.Context(), slices.Concat(output, output))
	if chunk := read(t, r, 0); chunk.Missed != 0 {
		t.Errorf("a reader without credit was told of a gap of %d", chunk.Missed)
	}
	if chunk := read(t, r, 1); chunk.Missed != pipeOverrun-segmentBytes {
		t.Errorf("a guest that ignored its window made a gap of %d", chunk.Missed)
	}
}

func TestDiscardIsAGap(t *testing.T) {
	l := NewLog(nil, 1<<20)
	l.Append(t.Context(), []byte("abc"))
	r := follow(t, l, 1)
	l.Discard()
	if chunk := read(t, r, 0); chunk.Missed != 2 || !r.CaughtUp() || l.Weight() != 0 {
		t.Errorf("got %+v from a log of weight %d", chunk, l.Weight())
	}
}

func TestConcurrentReadersOfAPacedPipeMissNothing(t *testing.T) {
	const window = 50_000
	l, output := NewLog(nil, 2*window), noise(4<<20)
	var readers sync.WaitGroup
	for _, limit := range []int64{3000, 1 << 20} {
		wake := make(chan struct{}, 1)
		r, err := l.Follow(0, wake)
		must(t, err)
		readers.Go(func() {
			defer r.Close()
			for rest := output; len(rest) > 0; {
				chunk, err := r.Read(t.Context(), limit)
				if err != nil || chunk.Missed > 0 || !bytes.HasPrefix(rest, chunk.Data) {
					t.Errorf("wrong bytes at %d: missed %d, %v", chunk.Offset, chunk.Missed, err)
					return
				}
				rest = rest[len(chunk.Data):]
				if len(chunk.Data) == 0 {
					<-wake
				}
			}
		})
	}
	wake := make(chan struct{}, 1)
	for part := range slices.Chunk(output, window) {
		for !l.HasRoom(window, wake) {
			<-wake
		}
		l.Append(t.Context(), part)
	}
	readers.Wait()
}
