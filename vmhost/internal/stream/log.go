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
	piped      bool
	taken      int64 // the furthest that the owner of a piped log has read

	writer       chan<- struct{} // nil unless it waits for readers
	stalledSince time.Time       // zero unless it has waited since a reader last moved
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

// InMemory returns how many of the log's bytes are not only in the bucket.
func (l *Log) InMemory() (total int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.segments {
		total += int64(len(s.data))
	}
	return total
}

// Retain sets how many bytes are kept from now on.
func (l *Log) Retain(bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.retain, l.mostRetain = bytes, max(l.mostRetain, bytes)
	l.wakeWriter()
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
	switch {
	case l.piped:
		cut = l.pipeTrimPoint()
	case l.terminal == nil:
		cut = min(cut, l.slowest())
	}
	cut = max(cut, l.end-l.mostRetain-pipeOverrun)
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

// bytesAt returns up to limit bytes from offset, as far as its segment goes: none if it is not in the log.
func (l *Log) bytesAt(ctx context.Context, offset, limit int64) ([]byte, error) {
	l.mu.Lock()
	limit = min(limit, l.end-offset, segmentBytes-offset%segmentBytes)
	if offset < l.start || limit <= 0 {
		l.mu.Unlock()
		return nil, nil
	}
	s := l.segments[(offset-l.start)/segmentBytes]
	data, stored := s.data, s.stored
	l.mu.Unlock()
	if stored == nil {
		return data[offset%segmentBytes:][:limit], nil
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
	return data[offset%segmentBytes:][:limit], nil
}

// frozen returns a copy that shares the bytes, and that is neither appended to nor trimmed.
func (l *Log) frozen() *Log {
	l.mu.Lock()
	defer l.mu.Unlock()
	frozen := &Log{start: l.start, end: l.end, piped: l.piped, taken: l.taken}
	if l.terminal != nil {
		frozen.terminal = new(*l.terminal)
	}
	for _, s := range l.segments {
		frozen.segments = append(frozen.segments, new(*s))
	}
	return frozen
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

// StoredLog describes a log whose bytes are a file of a snapshot.
type StoredLog struct {
	Start    int64     `json:"start"`
	End      int64     `json:"end"`
	Terminal *terminal `json:"terminal,omitempty"`
	Piped    bool      `json:"piped,omitempty"`
	Taken    int64     `json:"taken,omitempty"`
}

// Capture is a log at one instant.
type Capture struct{ live, frozen *Log }

// Capture copies no bytes.
func (l *Log) Capture() Capture { return Capture{l, l.frozen()} }

// Save adds the log to a snapshot as the named file.
func (c Capture) Save(ctx context.Context, to *snapshot.Writer, name string) (StoredLog, error) {
	l := c.frozen
	// With the screen up to date, a tab on the sleeping session fetches no output.
	if l.terminal != nil {
		latest, err := l.Screen(ctx)
		if err != nil {
			return StoredLog{}, err
		}
		c.live.noteScreen(latest)
	}
	stored := StoredLog{Start: l.start, End: l.end, Terminal: l.terminal, Piped: l.piped, Taken: l.taken}
	if len(l.segments) == 0 {
		return stored, nil
	}
	file := to.File(name, stored.End, nil)
	for i, s := range l.segments {
		if s.stored != nil {
			file.Keep(s.stored)
		} else if err := file.Write(stored.Start+int64(i)*segmentBytes, s.data); err != nil {
			return StoredLog{}, err
		}
	}
	return stored, nil
}

// Open returns the log that Save stored. It fetches bytes only when they are
// read, and takes no output before [Log.Reopen].
func (s StoredLog) Open(from *snapshot.Manifest, name string, retain int64) *Log {
	l := NewLog(nil, retain)
	l.start, l.end = s.Start, s.End
	l.piped, l.taken = s.Piped, s.Taken
	if s.Terminal != nil {
		l.terminal = new(*s.Terminal)
		l.terminal.Stamps = slices.Clone(s.Terminal.Stamps)
	}
	for offset := s.Start; offset < s.End; offset += segmentBytes {
		l.segments = append(l.segments, &segment{stored: from.Piece(name, offset/segmentBytes)})
	}
	return l
}

// Reopen fetches the log's last segment, so that Append can go on from it.
func (l *Log) Reopen(ctx context.Context) error {
	_, err := l.bytesAt(ctx, l.End()-1, 1)
	return err
}
