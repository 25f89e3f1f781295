package stream

import (
	"context"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/screen"
)

const (
	stampEvery = 20 * time.Millisecond
	maxStamps  = 16 << 10
	maxResizes = 4 << 10
)

// Screen is a repaint that stands for all output before Offset.
type Screen struct {
	Offset  int64         `json:"offset"`
	Size    protocol.Size `json:"size"`
	Repaint []byte        `json:"repaint,omitempty"`
}

// terminal is what a terminal's log has beside its bytes. Its slices are replaced, never edited in place.
type terminal struct {
	First   Screen   `json:"first"`  // at the log's start
	Latest  Screen   `json:"latest"` // the last one rendered, at or after First
	Stamps  []stamp  `json:"stamps,omitempty"`
	Resizes []resize `json:"resizes,omitempty"`
}

// stamp says when the output from Offset on arrived, in Unix milliseconds.
type stamp struct {
	Offset int64 `json:"offset"`
	At     int64 `json:"at"`
}

type resize struct {
	Offset int64         `json:"offset"`
	Size   protocol.Size `json:"size"`
}

func (t *terminal) stamp(offset int64, now time.Time) {
	if n := len(t.Stamps); n > 0 && now.UnixMilli()-t.Stamps[n-1].At < stampEvery.Milliseconds() {
		return
	}
	if len(t.Stamps) >= maxStamps {
		// The older half of a long recording gets coarser.
		var thinned []stamp
		for i, s := range t.Stamps {
			if i%2 == 0 || i >= maxStamps/2 {
				thinned = append(thinned, s)
			}
		}
		t.Stamps = thinned
	}
	t.Stamps = append(t.Stamps, stamp{offset, now.UnixMilli()})
}

// resizesThrough counts the resizes at or before offset.
func (t *terminal) resizesThrough(offset int64) int {
	return sort.Search(len(t.Resizes), func(i int) bool { return t.Resizes[i].Offset > offset })
}

func (t *terminal) stampsThrough(offset int64) int {
	return sort.Search(len(t.Stamps), func(i int) bool { return t.Stamps[i].Offset > offset })
}

func (t *terminal) sizeAt(offset int64) protocol.Size {
	if n := t.resizesThrough(offset); n > 0 {
		return t.Resizes[n-1].Size
	}
	return t.First.Size
}

func (t *terminal) nextResize(offset int64) int64 {
	if n := t.resizesThrough(offset); n < len(t.Resizes) {
		return t.Resizes[n].Offset
	}
	return math.MaxInt64
}

func (t *terminal) trim(first Screen) {
	t.Resizes = slices.Clone(t.Resizes[t.resizesThrough(first.Offset):])
	t.Stamps = slices.Clone(t.Stamps[max(0, t.stampsThrough(first.Offset)-1):])
	t.First = first
	if t.Latest.Offset < first.Offset {
		t.Latest = first
	}
}

// Size returns a terminal's current size, or nil for a pipe.
func (l *Log) Size() *protocol.Size {
	if l.terminal == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return new(l.terminal.sizeAt(l.end))
}

// Resize records that a terminal has a new size from its next byte on.
func (l *Log) Resize(size protocol.Size) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.terminal
	if t.sizeAt(l.end) == size {
		return
	}
	earlier := t.Resizes[:t.resizesThrough(l.end-1)]
	t.Resizes = append(slices.Clone(earlier[max(0, len(earlier)-maxResizes):]), resize{l.end, size})
	l.wakeReaders()
}

// Screen returns a terminal's screen as of now.
func (l *Log) Screen(ctx context.Context) (Screen, error) {
	l.rendering.Lock()
	defer l.rendering.Unlock()
	latest, err := l.render(ctx, l.End())
	if err != nil {
		return Screen{}, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.terminal.Latest = latest
	return latest, nil
}

// noteScreen spares a later rendering the output that this one has been through.
func (l *Log) noteScreen(rendered Screen) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if rendered.Offset > l.terminal.Latest.Offset {
		l.terminal.Latest = rendered
	}
}

// render returns the screen at offset to, starting from the nearest one before
// it. On failure it is the screen as far as the log could be read. The caller
// holds rendering, so nothing is trimmed meanwhile.
func (l *Log) render(ctx context.Context, to int64) (Screen, error) {
	l.mu.Lock()
	t := *l.terminal
	l.mu.Unlock()
	from := t.First
	if t.Latest.Offset <= to {
		from = t.Latest
	}
	if from.Offset == to && from.Size == t.sizeAt(to) && from.Repaint != nil {
		return from, nil
	}
	emulator := screen.New(from.Size)
	_, _ = emulator.Write(from.Repaint) // never fails
	var err error
	for offset := from.Offset; offset < to && err == nil; {
		emulator.Resize(t.sizeAt(offset))
		var data []byte
		data, err = l.bytesAt(ctx, offset, min(to, t.nextResize(offset))-offset)
		_, _ = emulator.Write(data)
		offset += int64(len(data))
	}
	emulator.Resize(t.sizeAt(to))
	return Screen{Offset: to, Size: t.sizeAt(to), Repaint: emulator.Repaint()}, err
}
