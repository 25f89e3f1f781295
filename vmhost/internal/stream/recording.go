package stream

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
)

// Record writes a terminal's retained output as an asciicast, version 2. If
// older output was trimmed, the recording opens with the screen that it left.
func (l *Log) Record(ctx context.Context, to io.Writer) error {
	l = l.frozen() // a client may be slow
	t := l.terminal
	var began int64
	if len(t.Stamps) > 0 {
		began = t.Stamps[0].At
	}
	size := t.First.Size
	cast := &cast{to: json.NewEncoder(to)}
	cast.to.SetEscapeHTML(false)
	cast.write(map[string]any{
		"version": 2, "width": size.Cols, "height": size.Rows, "timestamp": began / 1000,
		// Time asleep would otherwise play as hours of stillness.
		"idle_time_limit": 2, "env": map[string]string{"TERM": "xterm-256color"},
	})
	if t.First.Offset > 0 {
		cast.output(t.First.Repaint)
	}
	for offset := l.start; offset < l.end && cast.err == nil; {
		n, until := t.stampsThrough(offset), t.nextResize(offset)
		if n < len(t.Stamps) {
			until = min(until, t.Stamps[n].Offset)
		}
		if n > 0 {
			cast.seconds = float64(t.Stamps[n-1].At-began) / 1000
		}
		data, err := l.bytesAt(ctx, offset, until-offset)
		if err != nil {
			return err
		}
		if next := t.sizeAt(offset); next != size {
			size = next
			cast.write([]any{cast.seconds, "r", fmt.Sprintf("%dx%d", size.Cols, size.Rows)})
		}
		cast.output(data)
		offset += int64(len(data))
	}
	return cast.err
}

type cast struct {
	to      *json.Encoder
	err     error // the first
	seconds float64
	partial []byte // the start of a character that the next output completes
}

func (c *cast) write(line any) {
	if c.err == nil {
		c.err = c.to.Encode(line)
	}
}

func (c *cast) output(data []byte) {
	text := append(c.partial, data...)
	whole := WholeRunes(text)
	if whole > 0 {
		c.write([]any{c.seconds, "o", string(text[:whole])})
	}
	c.partial = text[whole:]
}
