// Package stream holds a process's bytes on the vmhost: the log of its output,
// which readers follow by offset, and the queue of its input.
package stream

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

const (
	segmentBytes = snapshot.BlockSize
	// trimSlack lets a log outgrow its retention a little, so that it is trimmed in few, large steps.
	trimSlack = 512 << 10
	// pipeOverrun is how far a pipe outgrows its retention to spare a reader's
	// bytes. Only a guest that ignores its window gets past it.
	pipeOverrun = 4 << 20
)

// Log is the retained output of one stream. One goroutine appends; any may read.
type Log struct {
	rendering sync.Mutex // one emulator at a time

	mu         sync.Mutex
	start, end int64      // start is a multiple of segmentBytes, unless all was discarded
	segments   []*segment // from start on
	retain     int64
	mostRetain int64 // the largest that retain has been
	terminal   *terminal
	readers    map[*Reader]struct{}
	pace       pace
}

// segment is up to segmentBytes of the log. Bytes in it never change.
type segment struct {
	data   []byte
	stored *snapshot.Piece // in place of data, until that is needed
}

// NewLog returns an empty log: a terminal's if size is not nil, otherwise a pipe's.
func NewLog(size *protocol.Size, retain int64) *Log {
	l := &Log{retain: retain, mostRetain: retain, readers: map[*Reader]struct{}{}}
	if size != nil {
		l.terminal = &terminal{First: Screen{Size: *size}, Latest: Screen{Size: *size}}
	}
	return l
}

// End returns the offset after the last byte.
func (l *Log) End() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.end
}

// Weight returns the bytes that the log holds, in memory or in the bucket.
func (l *Log) Weight() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	weight := l.end - l.start
	if t := l.terminal; t != nil {
		weight += int64(len(t.First.Repaint) + len(t.Latest.Repaint) + 64*(len(t.Stamps)+len(t.Resizes)))
	}
	return weight
}

// Retain sets how many bytes are kept from now on.
func (l *Log) Retain(bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.retain, l.mostRetain = bytes, max(l.mostRetain, bytes)
	l.pace.wakeWriter()
}

// Append adds output and trims the oldest. It never waits for a reader: see [Log.HasRoom].
func (l *Log) Append(ctx context.Context, data []byte) {
	l.mu.Lock()
	if l.terminal != nil {
		l.terminal.stamp(l.end, time.Now())
	}
	for len(data) > 0 {
		if l.end%segmentBytes == 0 {
			// A log that has filled one segment will probably fill the next.
			l.segments = append(l.segments, &segment{data: make([]byte, 0, min(l.end, segmentBytes))})
		}
		last := l.segments[len(l.segments)-1]
		n := min(len(data), segmentBytes-len(last.data))
		last.data = append(last.data, data[:n]...)
		l.end += int64(n)
		data = data[n:]
	}
	l.wakeReaders()
	cut := l.trimPoint()
	due := cut-l.start >= trimSlack
	l.mu.Unlock()
	if due {
		l.trim(ctx, cut)
	}
}

func (l *Log) trimPoint() int64 {
	cut := l.end - l.retain
	if l.terminal == nil {
		cut = max(min(cut, l.slowest()), l.end-l.mostRetain-pipeOverrun)
	}
	return cut / segmentBytes * segmentBytes
}

// trim drops the bytes before cut, first folding a terminal's into its screen.
func (l *Log) trim(ctx context.Context, cut int64) {
	var first Screen
	if l.terminal != nil {
		l.rendering.Lock()
		defer l.rendering.Unlock()
		// Bytes that the bucket will not give back spoil the screen, but must not stop the terminal.
		first, _ = l.render(ctx, cut)
		if ctx.Err() != nil {
			return
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments = slices.Clone(l.segments[(cut-l.start)/segmentBytes:])
	l.start = cut
	if l.terminal != nil {
		l.terminal.trim(first)
	}
}

// Discard drops all that a finished log holds.
func (l *Log) Discard() {
	l.rendering.Lock()
	defer l.rendering.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.start, l.segments = l.end, nil
	if t := l.terminal; t != nil {
		blank := Screen{Offset: l.end, Size: t.sizeAt(l.end)}
		*t = terminal{First: blank, Latest: blank}
	}
	l.wakeReaders()
}

// bytesAt returns the bytes from offset to the end of its segment: none if it is not in the log.
func (l *Log) bytesAt(ctx context.Context, offset int64) ([]byte, error) {
	l.mu.Lock()
	if offset < l.start || offset >= l.end {
		l.mu.Unlock()
		return nil, nil
	}
	s := l.segments[(offset-l.start)/segmentBytes]
	data, stored := s.data, s.stored
	l.mu.Unlock()
	if stored == nil {
		return data[offset%segmentBytes:], nil
	}
	data, err := stored.Read(ctx)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.stored != nil {
		s.data, s.stored = data, nil
	}
	return data[offset%segmentBytes:], nil
}

func (l *Log) wakeReaders() {
	for r := range l.readers {
		Signal(r.wake)
	}
}

// Signal wakes whoever waits on a channel with room for one, without waiting itself.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
