package screen

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func seq(n int) string {
	var output strings.Builder
	for i := range n {
		fmt.Fprintf(&output, "%d\r\n", 1_000_000+i)
	}
	return output.String()
}

func BenchmarkWrite(b *testing.B) {
	for _, c := range []struct {
		name   string
		size   protocol.Size
		output string
	}{
		{"seq", standard, seq(10_000)},
		{"yes", standard, "y\r\n"},
		{"long lines", standard, strings.Repeat("0123456789", 500) + "\r\n"},
		{"vim", standard, recording(b, "vim")},
		{"cjk", standard, recording(b, "cjk")},
		{"hostile clears", largest, "\x1b[2J"},
		{"hostile resets", largest, "\x1bc"},
		{"hostile repeats", largest, "x\x1b[65535b"},
		{"hostile inserts", largest, "\x1b[4h\r" + strings.Repeat("x", 100)},
		{"hostile column shifts", largest, "\x1b[ A"},
		{"hostile marks", largest, "e" + strings.Repeat("\u0301", 1000)},
	} {
		b.Run(c.name, func(b *testing.B) {
			s, chunk := New(c.size), []byte(strings.Repeat(c.output, 1+64<<10/len(c.output)))
			b.SetBytes(int64(len(chunk)))
			for b.Loop() {
				_, _ = s.Write(chunk)
			}
		})
	}
}

func BenchmarkNew(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		New(standard)
	}
}

// BenchmarkRoundTrip is the fixed cost of folding output into a stored screen with full scrollback.
func BenchmarkRoundTrip(b *testing.B) {
	stored := screenOf(standard, strings.Repeat("0123456789", 10_000)).Repaint()
	for b.Loop() {
		s := New(standard)
		_, _ = s.Write(stored)
		stored = s.Repaint()
	}
}
