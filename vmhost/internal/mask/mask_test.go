package mask

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

// plainly masks every byte that lies in some occurrence of some value.
func plainly(values [][]byte, text []byte) []byte {
	masked := bytes.Clone(text)
	for at := range text {
		for _, value := range values {
			if bytes.HasPrefix(text[at:], value) {
				copy(masked[at:], bytes.Repeat([]byte{Filler}, len(value)))
			}
		}
	}
	return masked
}

func TestAnySplitAndAnyReconnectGiveTheSameBytes(t *testing.T) {
	letters := rapid.SampledFrom([]byte("ab"))
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.SliceOfN(letters, 2, 6), 0, 3).Draw(t, "values")
		text := rapid.SliceOfN(letters, 0, 40).Draw(t, "text")
		var s Stream
		var got []byte
		for next := 0; next < len(text); {
			end := rapid.IntRange(next+1, len(text)).Draw(t, "end")
			got, next = append(got, s.Write(values, text[next:end])...), end
			if len(got)+s.Held() != next {
				t.Fatalf("of %d bytes, %d were passed on and %d are held", next, len(got), s.Held())
			}
			if rapid.Bool().Draw(t, "reconnect") && next < len(text) {
				s, next = Stream{Covered: s.Covered}, len(got)
			}
		}
		got = append(got, s.Flush(values)...)
		want := plainly(values, text)
		if !bytes.Equal(got, want) || Text(values, string(text)) != string(want) {
			t.Fatalf("got %s and %s, want %s", got, Text(values, string(text)), want)
		}
	})
}

func TestOnlyAPossibleStartIsHeld(t *testing.T) {
	var s Stream
	values := [][]byte{[]byte("hunter2")}
	for _, step := range [][2]string{{"a hun", "a "}, {"t", ""}, {"ed hunter2", "hunted *******"}, {" h", " "}} {
		if got := s.Write(values, []byte(step[0])); string(got) != step[1] {
			t.Fatalf("after %q got %q, want %q", step[0], got, step[1])
		}
	}
}
