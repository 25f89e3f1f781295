package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/berth-sh/berth/protocol"
)

// BulkWindow is an [AttachOptions.Window] that is enough to fill a long link.
const BulkWindow = 4 << 20

// LogOptions selects output. The zero value is what is retained of both streams.
type LogOptions struct {
	Stream protocol.Stream // only this one
	Follow bool            // keep reading until the process ends
}

// Logs yields a process's output, and a gap for what is no longer retained. It wakes nothing.
// Only while it follows are the two streams in their order. An error is the last thing yielded.
func (c *Client) Logs(ctx context.Context, id, processID string, o LogOptions) iter.Seq2[Event, error] {
	wanted := func(stream protocol.Stream) bool { return o.Stream == "" || o.Stream == stream }
	return sequence(func(yield func(Event) bool) error {
		process, err := c.Process(ctx, id, processID)
		if err != nil {
			return err
		}
		if o.Follow && process.Status == protocol.StatusRunning {
			return c.followLogs(ctx, id, processID, func(e Event) bool { return !wanted(e.Stream) || yield(e) })
		}
		for _, stream := range []protocol.Stream{protocol.Stdout, protocol.Stderr} {
			if !wanted(stream) || stream == protocol.Stderr && process.PTY != nil {
				continue
			}
			output, err := c.Output(ctx, id, processID, OutputOptions{Stream: stream, Oldest: true})
			if err != nil {
				return err
			}
			if more, err := yieldRetained(output, stream, yield); !more {
				return err
			}
		}
		return nil
	})
}

func (c *Client) followLogs(ctx context.Context, id, processID string, yield func(Event) bool) error {
	socket, err := c.Connect(ctx, id)
	if err != nil {
		return err
	}
	defer socket.Close()
	attachment, err := socket.Attach(ctx, processID, AttachOptions{Window: BulkWindow})
	if err != nil {
		return err
	}
	for {
		event, err := attachment.Next(ctx)
		if err != nil || event.Kind == EventExit {
			return err
		}
		if (event.Kind == EventOutput || event.Kind == EventGap) && !yield(event) {
			return nil
		}
	}
}

// yieldRetained closes output, and reports whether all of it was read and taken.
func yieldRetained(output *Output, stream protocol.Stream, yield func(Event) bool) (bool, error) {
	defer output.Close()
	offset := output.Offset
	if offset > 0 && !yield(Event{Kind: EventGap, Stream: stream, Offset: offset, Missed: offset}) {
		return false, nil
	}
	buffer := make([]byte, protocol.MaxDataBytes)
	for {
		n, err := output.Read(buffer)
		if n > 0 && !yield(Event{Kind: EventOutput, Stream: stream, Offset: offset, Data: bytes.Clone(buffer[:n])}) {
			return false, nil
		}
		offset += int64(n)
		if errors.Is(err, io.EOF) {
			return true, nil
		}
		if err != nil {
			return false, fmt.Errorf("%s was cut short at byte %d: %w", stream, offset, err)
		}
	}
}
