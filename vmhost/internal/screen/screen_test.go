package screen

import (
	"bytes"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

var (
	standard = protocol.Size{Cols: 80, Rows: 24}
	largest  = protocol.Size{Cols: protocol.MaxCols, Rows: protocol.MaxRows}
)

func screenOf(size protocol.Size, output string) *Screen {
	s := New(size)
	_, _ = s.Write([]byte(output))
	return s
}

func textOf(s *Screen, l *line) string {
	var text strings.Builder
	for x := range l.length(s.cols) {
		if c := l.at(x); c.empty() {
			text.WriteByte(' ')
		} else if c.text != rightHalf {
			text.WriteString(string(c.char()) + string(l.marksOf(c)))
		}
	}
	return text.String()
}

func firstDifference(got, want []byte) string {
	i := 0
	for i < min(len(got), len(want)) && got[i] == want[i] {
		i++
	}
	around := func(b []byte) []byte { return b[max(i-40, 0):min(i+40, len(b))] }
	return fmt.Sprintf("at byte %d\n  got  %q\n  want %q", i, around(got), around(want))
}

// reload returns the screen that s's repaint restores, which must have the same repaint.
func reload(t *testing.T, s *Screen) *Screen {
	t.Helper()
	want := s.Repaint()
	if len(want) > protocol.MaxScreenBytes {
		t.Fatalf("the repaint has %d bytes", len(want))
	}
	restored := screenOf(protocol.Size{Cols: s.cols, Rows: s.rows}, string(want))
	if got := restored.Repaint(); !bytes.Equal(got, want) {
		t.Fatalf("storing changed the screen %s", firstDifference(got, want))
	}
	return restored
}

func TestLongStringsStaySwallowed(t *testing.T) {
	for _, start := range []string{"\x1b]2;", "\x1b]52;c;", "\x1b]1337;", "\x1bPq", "\x1b_"} {
		s := screenOf(standard, "a"+start+strings.Repeat("x", 100_000))
		if repaint := s.Repaint(); len(repaint) > 2*maxOSCBytes || bytes.Contains(repaint, []byte("]52")) {
			t.Errorf("%q: the repaint has %d bytes and starts %.80q", start, len(repaint), repaint)
		}
		s = reload(t, s)
		_, _ = s.Write([]byte("xxx\x1b\\b"))
		if got := textOf(s, s.row(0)); got != "ab" || len(s.title) > maxOSCBytes {
			t.Errorf("%q: shows %q, with a title of %d bytes", start, got, len(s.title))
		}
	}
}

func TestUnfinishedClipboardWriteIsDisarmed(t *testing.T) {
	if repaint := screenOf(standard, "\x1b]052;c;aGk=").Repaint(); bytes.Contains(repaint, []byte("aGk=")) {
		t.Errorf("repaint: %q", repaint)
	}
}

func TestCostlySequencesAreSkippedOverBudget(t *testing.T) {
	s := screenOf(standard, "a\x1b[2147483647bb\x1b[2b")
	if got := textOf(s, s.row(0)); got != "abbb" {
		t.Errorf("after a huge repeat and a small one: %q", got)
	}
	s = screenOf(largest, "a"+strings.Repeat("\x1b[ A", 900))
	if shifts := strings.Index(textOf(s, s.row(0)), "a"); shifts != 2 {
		t.Errorf("the largest screen was shifted %d times, want 2", shifts)
	}
}

func TestFloodsHoldBoundedMemory(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	for _, flood := range []struct{ start, piece string }{
		{"", "line\r\n"}, {"e", "\u0301"}, {"", "\re\u0301"}, {"\x1b]2;", "title"}, {"\x1b[", "1;1:"},
	} {
		chunk := bytes.Repeat([]byte(flood.piece), 1<<20/len(flood.piece))
		before := heap()
		s := screenOf(standard, flood.start)
		_, _ = s.Write(chunk)
		if held := heap() - before; held > 600<<10 {
			t.Errorf("%q holds %d bytes", flood.piece, held)
		}
		runtime.KeepAlive(chunk)
		reload(t, s)
	}
}

func TestLargeRepaintDropsOldScrollbackFirst(t *testing.T) {
	row := strings.Repeat("\x1b[38;2;100;100;100ma\x1b[38;2;200;200;200mb", 120)
	s := New(protocol.Size{Cols: 250, Rows: 24})
	for i := range 1000 {
		fmt.Fprintf(s, "\r\n%d %s", i, row)
	}
	restored := reload(t, s)
	if n := restored.base(); n < 800 || n >= s.base() {
		t.Errorf("kept %d of %d lines of scrollback", n, s.base())
	}
	if last := restored.row(23); !strings.HasPrefix(textOf(s, last), "999 ab") || last.at(4).fg != colorRGB|0x646464 {
		t.Errorf("the last row is %q, in colour %x", textOf(s, last), last.at(4).fg)
	}
}

func TestLargestScreensKeepTheirText(t *testing.T) {
	s := New(largest)
	for _, alternate := range []bool{false, true} {
		s.useAlternate(alternate)
		for y := range s.rows {
			l := s.row(y)
			fillCells(l.span(0, s.cols, s.cols), cell{'𝐀', style{fg: color256 | uint32(y%256)}})
			for x := 0; x < s.cols; x += 8 {
				l.addMark(x, '\u0301', s.cols)
			}
		}
	}
	repaint := s.Repaint()
	if n := bytes.Count(repaint, []byte("𝐀")); len(repaint) > protocol.MaxScreenBytes || n != 2*s.cols*s.rows {
		t.Errorf("the repaint has %d bytes and %d characters", len(repaint), n)
	}
}

func FuzzRoundTrip(f *testing.F) {
	for _, name := range recordings {
		output := recording(f, name)
		f.Add([]byte(output[:300]), []byte(output[300:500]), uint8(30), uint8(5), uint8(20), uint8(7))
	}
	for _, pieces := range [][]string{commonPieces, widePieces, narrowPieces, fixedSizePieces} {
		output := []byte(strings.ReplaceAll(strings.Join(pieces, ""), "#", "2"))
		f.Add(output, output[:len(output)/2], uint8(9), uint8(4), uint8(5), uint8(2))
	}
	f.Fuzz(func(t *testing.T, before, after []byte, cols, rows, newCols, newRows uint8) {
		s := screenOf(protocol.Size{Cols: int(cols % 40), Rows: int(rows % 10)}, string(before))
		reload(t, s)
		s.Resize(protocol.Size{Cols: int(newCols % 40), Rows: int(newRows % 10)})
		reload(t, s)
		_, _ = s.Write(after)
		reload(t, s)
	})
}
