package stream

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/screen"
)

var small, large = protocol.Size{Cols: 80, Rows: 24}, protocol.Size{Cols: 137, Rows: 43}

// mirrored is a terminal's log beside a screen that saw all of its output.
type mirrored struct {
	t      *testing.T
	log    *Log
	screen *screen.Screen
}

func newMirrored(t *testing.T) *mirrored {
	return &mirrored{t, NewLog(&small, segmentBytes), screen.New(small)}
}

func (m *mirrored) print(text string) {
	m.log.Append(m.t.Context(), []byte(text))
	_, _ = m.screen.Write([]byte(text))
}

func (m *mirrored) resize(size protocol.Size) {
	m.log.Resize(size)
	m.screen.Resize(size)
}

// flood redraws the third row, so that cuts fall inside sequences and characters.
func (m *mirrored) flood(size int) {
	var text bytes.Buffer
	for text.Len() < size {
		fmt.Fprintf(&text, "\x1b[3;1H\x1b[32m€€€€€€€€€€ %d\x1b[m", m.log.End()+int64(text.Len()))
	}
	m.print(text.String())
}

// check compares the mirror with the log's screen, and with that of a viewer who reads from the start.
func (m *mirrored) check() {
	m.t.Helper()
	want := m.screen.Repaint()
	got, err := m.log.Screen(m.t.Context())
	if err != nil || got.Offset != m.log.End() || got.Size != *m.log.Size() || !bytes.Equal(got.Repaint, want) {
		m.t.Fatalf("the screen at %d is %v %q (%v), want %q", got.Offset, got.Size, got.Repaint, err, want)
	}
	viewer, r := screen.New(small), follow(m.t, m.log, 0)
	defer r.Close()
	for size, done := small, false; !done; {
		done = r.CaughtUp()
		chunk := read(m.t, r, 1<<20)
		if chunk.Size != size {
			size = chunk.Size
			viewer.Resize(size)
		}
		_, _ = viewer.Write(slices.Concat(chunk.Repaint, chunk.Data))
	}
	if got := viewer.Repaint(); !bytes.Equal(got, want) {
		m.t.Fatalf("a viewer sees %q, want %q", got, want)
	}
}

func TestScreenSurvivesTrimmingAndResizes(t *testing.T) {
	m := newMirrored(t)
	m.print("prompt\x1b[?1049h\x1b[?1000h\x1b[?2004h\x1b[Han editor")
	m.check()
	for _, size := range []protocol.Size{large, small, large} {
		m.resize(size)
		m.print("\x1b[99;999H#")
		m.flood(trimSlack + 2*segmentBytes)
		m.check()
	}
	if gap := read(t, follow(t, m.log, 0), 1); gap.Missed < 3*trimSlack || gap.Size != large {
		t.Errorf("a reader from the start missed %d bytes, and is told the size %v", gap.Missed, gap.Size)
	}
	m.resize(small)
	m.check()
	m.print("\x1b[?1049l")
	m.check()
}

func TestReadStopsAtAResizeAndTheLastSizeWins(t *testing.T) {
	l := NewLog(&small, 1<<20)
	l.Append(t.Context(), []byte("before"))
	for size := small; size.Cols < large.Cols; size.Cols++ {
		l.Resize(size)
	}
	l.Resize(large)
	l.Append(t.Context(), []byte("after"))
	r := follow(t, l, 0)
	first, second := read(t, r, 100), read(t, r, 100)
	if string(first.Data) != "before" || first.Size != small || string(second.Data) != "after" || second.Size != large {
		t.Errorf("got %q at %v, then %q at %v", first.Data, first.Size, second.Data, second.Size)
	}
}
