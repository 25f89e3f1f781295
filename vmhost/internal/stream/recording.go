package stream

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/berth-sh/berth/protocol"
)

// Record writes a terminal's retained output as an asciicast, version 2. If
// older output was trimmed, the recording opens with the screen that it left.
func (l *Log) Record(ctx context.Context, to io.Writer) error {
	// A copy shares the segments, and is not trimmed while a slow client reads.
	l.mu.Lock()
	t := *l.terminal
	frozen := &Log{start: l.start, end: l.end}
	for _, s := range l.segments {
		frozen.segments = append(frozen.segments, new(*s))
	}
	l.mu.Unlock()

	var began int64
	if len(t.Stamps) > 0 {
		began = t.Stamps[0].At
	}
	cast := &cast{to: json.NewEncoder(to), size: t.First.Size}
	cast.to.SetEscapeHTML(false)
	cast.write(map[string]any{
		"version": 2, "width": cast.size.Cols, "height": cast.size.Rows, "timestamp": began / 1000,
		// Time asleep would otherwise play as hours of stillness.
		"idle_time_limit": 2, "env": map[string]string{"TERM": "xterm-256color"},
	})
	if t.First.Offset > 0 {
		cast.output(t.First.Repaint)
	}
	for offset := frozen.start; offset < frozen.end && cast.err == nil; {
		data, err := frozen.bytesAt(ctx, offset)
		if err != nil {
			return err
		}
		n, until := t.stampsThrough(offset), t.nextResize(offset)
		if n < len(t.Stamps) {
			until = min(until, t.Stamps[n].Offset)
		}
		if n > 0 {
			cast.seconds = float64(t.Stamps[n-1].At-began) / 1000
		}
		data = data[:min(int64(len(data)), until-offset)]
		cast.resize(t.sizeAt(offset))
		cast.output(data)
		offset += int64(len(data))
	}
	return cast.err
}

type cast struct {
	to      *json.Encoder
	err     error // the first
	seconds float64
	size    protocol.Size
	partial []byte // the start of a character that the next output completes
}

func (c *cast) write(line any) {
	if c.err == nil {
		c.err = c.to.Encode(line)
	}
}

func (c *cast) resize(size protocol.Size) {
	if size != c.size {
		c.size = size
		c.write([]any{c.seconds, "r", fmt.Sprintf("%dx%d", size.Cols, size.Rows)})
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
