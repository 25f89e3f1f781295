package stream

import (
	"context"
	"strings"
	"unicode/utf8"
)

// Between returns the retained bytes from one offset up to another. Those that were trimmed are missing from its start.
func (l *Log) Between(ctx context.Context, from, to int64) (data []byte, err error) {
	l.mu.Lock()
	from = max(from, l.start)
	l.mu.Unlock()
	for from < to {
		part, err := l.bytesAt(ctx, from)
		if len(part) == 0 {
			return nil, err
		}
		part = part[:min(int64(len(part)), to-from)]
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
