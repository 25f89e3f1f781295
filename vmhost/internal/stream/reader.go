package stream

import (
	"context"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/screen"
)

// Reader is one attachment's place in a log. While it is open it paces the writer.
type Reader struct {
	log  *Log
	wake chan<- struct{}

	// Guarded by log.mu.
	next  int64
	owner bool // of a piped log
}

// Chunk is what a reader gets next: a gap, some data, or nothing for now.
type Chunk struct {
	// Offset is where Data starts, or where the stream goes on after a gap.
	Offset int64
	Data   []byte
	// Missed counts the bytes before Offset that were trimmed unread.
	Missed int64
	// Size is a terminal's at Offset. After a gap, Repaint is its screen there.
	Size    protocol.Size
	Repaint []byte
}

// Follow opens a reader at offset. wake is signalled whenever there may be more to read.
func (l *Log) Follow(offset int64, wake chan<- struct{}) (*Reader, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset < 0 || offset > l.end {
		return nil, protocol.ErrInvalidRequest.Errorf(
			"offset %d is outside the stream, which has %d bytes", offset, l.end)
	}
	r := &Reader{log: l, wake: wake, next: offset}
	l.readers[r] = struct{}{}
	l.readerMoved()
	return r, nil
}

// Read returns up to limit bytes, never across a resize. It waits for the bucket, but not for output.
func (r *Reader) Read(ctx context.Context, limit int64) (Chunk, error) {
	l := r.log
	l.mu.Lock()
	offset := r.next
	l.mu.Unlock()
	data, err := l.bytesAt(ctx, offset, limit)
	if err != nil {
		return Chunk{}, err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	chunk := Chunk{Offset: offset, Data: data}
	// A reader without credit hears of its gap once, when it has credit again.
	if offset < l.start && (limit > 0 || l.start == l.end) {
		chunk = Chunk{Offset: l.start, Missed: l.start - offset}
	}
	if t := l.terminal; t != nil {
		chunk.Size = t.sizeAt(chunk.Offset)
		chunk.Data = chunk.Data[:min(int64(len(chunk.Data)), t.nextResize(chunk.Offset)-chunk.Offset)]
		if chunk.Missed > 0 {
			chunk.Size, chunk.Repaint = t.First.Size, t.First.Repaint
			if chunk.Repaint == nil {
				chunk.Repaint = screen.New(chunk.Size).Repaint()
			}
		}
	}
	if next := chunk.Offset + int64(len(chunk.Data)); next != r.next {
		r.moveTo(next)
	}
	return chunk, nil
}

func (r *Reader) moveTo(offset int64) {
	r.next = offset
	if r.owner {
		r.log.taken = max(r.log.taken, offset)
	}
	r.log.readerMoved()
}

// CaughtUp reports whether the reader has had every byte so far.
func (r *Reader) CaughtUp() bool {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	return r.next == r.log.end
}

// Close stops the reader from pacing the writer.
func (r *Reader) Close() {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	delete(r.log.readers, r)
	r.log.wakeWriter()
}

const (
	// terminalLead is how far a terminal may be ahead of its fastest reader and still get a new window.
	terminalLead = 32 << 10
	// StallTimeout is how long a terminal waits for readers that do not move.
	StallTimeout = 5 * time.Second
)

func (l *Log) readerMoved() {
	l.stalledSince = time.Time{}
	l.wakeWriter()
}

func (l *Log) wakeWriter() {
	Signal(l.writer)
	l.writer = nil
}

// HasRoom reports whether the guest may be given another window. If not, wake
// is signalled when that may have changed.
//
// A pipe has room while the window would trim nothing that a reader needs. A
// terminal has room while its fastest reader keeps up, or none is moving.
// Neither has room while it is far ahead of its owner: see [Log.Pipe].
func (l *Log) HasRoom(window int64, wake chan<- struct{}) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.aheadOfOwner() {
		l.writer = wake
		return false
	}
	if l.terminal == nil {
		if unread := l.end - l.slowest(); unread == 0 || unread+window <= l.retain {
			return true
		}
	} else {
		if len(l.readers) == 0 || l.end-l.fastest() <= terminalLead {
			return true
		}
		if l.stalledSince.IsZero() {
			l.stalledSince = time.Now()
			time.AfterFunc(StallTimeout, func() { Signal(wake) })
		}
		if time.Since(l.stalledSince) >= StallTimeout {
			return true
		}
	}
	l.writer = wake
	return false
}

func (l *Log) slowest() int64 {
	slowest := l.end
	for r := range l.readers {
		slowest = min(slowest, max(r.next, l.start))
	}
	return slowest
}

func (l *Log) fastest() (fastest int64) {
	for r := range l.readers {
		fastest = max(fastest, r.next)
	}
	return fastest
}

// Between returns the retained bytes from one offset up to another. Those that were trimmed are missing from its start.
func (l *Log) Between(ctx context.Context, from, to int64) (data []byte, err error) {
	l.mu.Lock()
	from = max(from, l.start)
	l.mu.Unlock()
	for from < to {
		part, err := l.bytesAt(ctx, from, to-from)
		if len(part) == 0 {
			return nil, err
		}
		data = append(data, part...)
		from += int64(len(part))
	}
	return data, nil
}

// WholeRunes returns the length of data without an unfinished character at its end.
func WholeRunes(data []byte) int {
	for i := len(data) - 1; i >= max(0, len(data)-utf8.UTFMax+1); i-- {
		if utf8.RuneStart(data[i]) {
			if !utf8.FullRune(data[i:]) {
				return i
			}
			break
		}
	}
	return len(data)
}

// Text returns data as text and, only if that had to change it, as it was.
func Text(data []byte) (text string, exact []byte) {
	if utf8.Valid(data) {
		return string(data), nil
	}
	return strings.ToValidUTF8(string(data), "\uFFFD"), data
}
