package terminal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol/client"
)

const (
	ctrlD = 0x04
	// endOfInputEvery is the least time between two Ctrl-Ds.
	endOfInputEvery = 250 * time.Millisecond
)

// Pipe types in into the terminal, unless in is nil, and copies its output until it ends.
func Pipe(ctx context.Context, a *client.Attachment, in io.Reader, out, notes io.Writer) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var printed atomic.Bool
	if in != nil {
		// Nothing can interrupt a read of standard input, so this ends with the program.
		go func() {
			if err := typeAll(ctx, a, in, &printed); err != nil {
				stop(err)
			}
		}()
	}
	for {
		event, err := a.Next(ctx)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			return err
		case event.Kind == client.EventExit:
			return nil
		case event.Kind == client.EventGap:
			output.Notef(notes, "%d bytes of output are no longer retained", event.Missed)
		case event.Kind == client.EventOutput:
			printed.Store(true)
			if _, err := out.Write(event.Data); err != nil {
				return err
			}
		}
	}
}

// typeAll copies in, finishes its last line and sends Ctrl-D. A Ctrl-D ends only
// one reader, and is lost if it is waiting when a line editor takes over the
// terminal, so another follows whenever the terminal has printed since the last.
// Only a failure to read is an error: the output says why a terminal takes no more.
func typeAll(ctx context.Context, terminal io.Writer, in io.Reader, printed *atomic.Bool) error {
	send := func(data ...byte) bool {
		_, err := terminal.Write(data)
		return err == nil
	}
	buffer := make([]byte, 32<<10)
	last := byte('\n')
	for {
		n, err := in.Read(buffer)
		if n > 0 {
			last = buffer[n-1]
			if !send(buffer[:n]...) {
				return nil
			}
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return fmt.Errorf("read standard input: %w", err)
		}
	}
	if last != '\n' && last != '\r' && !send('\n') {
		return nil
	}
	printed.Store(true)
	ticks := time.Tick(endOfInputEvery)
	for !printed.Swap(false) || send(ctrlD) {
		select {
		case <-ticks:
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}
