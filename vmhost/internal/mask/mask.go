// Package mask hides secret values in streams and in text.
package mask

import (
	"bytes"
	"slices"
)

// Filler takes the place of each byte of a value, so that offsets hold.
const Filler = '*'

// Stream masks values however they are split between writes. The zero Stream is ready.
type Stream struct {
	held []byte // as written
	// Covered counts the bytes at the start of what is held, or is yet to be written, that
	// belong to a value found earlier. A new Stream that has it can be given the held bytes again.
	Covered int
}

// Write returns what can be passed on now. It holds back an end that may be the start of a value.
func (s *Stream) Write(values [][]byte, data []byte) []byte {
	if len(values) == 0 && len(s.held) == 0 && s.Covered == 0 {
		return data
	}
	text := slices.Concat(s.held, data)
	decided := len(text)
	for _, value := range values {
		decided = min(decided, undecided(text, value))
	}
	return s.pass(values, text, decided)
}

// Flush returns what is held back, when no more will come or it has waited long enough.
func (s *Stream) Flush(values [][]byte) []byte { return s.pass(values, s.held, len(s.held)) }

// Held returns how many of the bytes written have not been passed on.
func (s *Stream) Held() int { return len(s.held) }

// pass returns text up to end, with every value masked that starts before that.
func (s *Stream) pass(values [][]byte, text []byte, end int) []byte {
	masked := bytes.Clone(text[:end])
	fill(masked, 0, s.Covered)
	for _, value := range values {
		for from, filled := 0, 0; len(value) > 0; from++ {
			found := bytes.Index(text[from:], value)
			if from += found; found < 0 || from >= end {
				break
			}
			fill(masked, max(from, filled), from+len(value))
			filled = from + len(value)
			s.Covered = max(s.Covered, filled)
		}
	}
	s.held, s.Covered = bytes.Clone(text[end:]), max(0, s.Covered-end)
	return masked
}

func fill(text []byte, from, to int) {
	for i := from; i < min(to, len(text)); i++ {
		text[i] = Filler
	}
}

// undecided returns where the longest end of text begins that is a part of the start of value.
func undecided(text, value []byte) int {
	for from := max(0, len(text)-len(value)+1); from < len(text); from++ {
		if bytes.HasPrefix(value, text[from:]) {
			return from
		}
	}
	return len(text)
}

// Bytes returns data with every value masked that is whole in it.
func Bytes(values [][]byte, data []byte) []byte {
	if len(values) == 0 {
		return data
	}
	return new(Stream).pass(values, data, len(data))
}

// Text returns text with every value masked.
func Text(values [][]byte, text string) string {
	if len(values) == 0 {
		return text
	}
	return string(Bytes(values, []byte(text)))
}
