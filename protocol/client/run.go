package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/berth-sh/berth/protocol"
)

// maxWaitBreaks bounds how often one wait is taken up again after a heartbeat.
const maxWaitBreaks = 100

// WaitOptions shapes a [protocol.Result].
type WaitOptions struct {
	// MaxOutput is how much of each stream to return, up to
	// [protocol.MaxResultBytes]. Zero is [protocol.DefaultResultBytes].
	MaxOutput int
}

// Run starts a command and returns its result; one that fails is no error. A
// request with no ID is given one, so that a cut connection cannot run it twice.
// The command outlives ctx: choose its ID to wait for it again, or to kill it.
func (c *Client) Run(
	ctx context.Context, id string, r protocol.ProcessRequest, o WaitOptions,
) (*protocol.Result, error) {
	return c.awaitResult(ctx, newRequest(protocol.OpStartProcess, id).with(named(r)), o)
}

// Wait returns the result of a process once it has ended, and keeps its session awake until then.
func (c *Client) Wait(ctx context.Context, id, processID string, o WaitOptions) (*protocol.Result, error) {
	return c.awaitResult(ctx, newRequest(protocol.OpGetProcess, id, processID), o)
}

// awaitResult starts its attempts afresh when a connection breaks after a
// heartbeat, since a long wait may outlast many gateways and proxies.
func (c *Client) awaitResult(ctx context.Context, r request, o WaitOptions) (*protocol.Result, error) {
	setQuery(r, "wait", true)
	setQuery(r, "max_output", o.MaxOutput)
	for breaks := 0; ; breaks++ {
		var result protocol.Result
		waited := false
		err := c.exchange(ctx, r, func(resp *http.Response) error {
			defer resp.Body.Close()
			data, err := io.ReadAll(io.LimitReader(resp.Body, 2*maxResponseBytes)) // two streams, escaped and in base64
			if len(bytes.TrimSpace(data)) == 0 {
				waited = len(data) > 0
				err = fmt.Errorf("the connection to %s ended before the process did", c.url)
			}
			switch {
			case waited:
				return finalError{err}
			case err != nil:
				return err
			case json.Unmarshal(data, &result) != nil || result.Status == "":
				return c.notAGateway(errors.New("it sent no result"))
			}
			return nil
		})
		switch {
		case err == nil:
			return &result, nil
		case ctx.Err() != nil:
			return nil, errors.Join(ctx.Err(), err)
		case !waited || breaks == maxWaitBreaks:
			return nil, err
		}
		if err := sleep(ctx, c.backoff.delay(0, err)); err != nil {
			return nil, err
		}
	}
}

// ResultBytes returns one stream of a result exactly, even if it is not text.
// Where the result is truncated, [Client.Output] has all that is retained.
func ResultBytes(r *protocol.Result, stream protocol.Stream) []byte {
	text, exact := r.Stdout, r.StdoutBase64
	if stream == protocol.Stderr {
		text, exact = r.Stderr, r.StderrBase64
	}
	if len(exact) > 0 {
		return exact
	}
	return []byte(text)
}

// StdinOptions says how [Client.WriteStdin] writes.
type StdinOptions struct {
	// Close ends the input after these bytes.
	Close bool
	// Writer and Offset place the bytes in one writer's input, so that those
	// which an earlier call delivered are skipped. By default each call is a new writer.
	Writer string
	Offset int64
}

// WriteStdin returns once a process has accepted data, which is applied once
// however often it has to be sent.
func (c *Client) WriteStdin(ctx context.Context, id, processID string, data []byte, o StdinOptions) error {
	if o.Writer == "" {
		o = StdinOptions{Close: o.Close, Writer: randomName("w")}
	}
	for {
		piece := data[:min(len(data), protocol.MaxBodyBytes)]
		data = data[len(piece):]
		r := newRequest(protocol.OpWriteInput, id, processID)
		r.query = url.Values{"writer": {o.Writer}, "offset": {strconv.FormatInt(o.Offset, 10)}}
		setQuery(r, "close", o.Close && len(data) == 0)
		r.upload = newUpload(bytes.NewReader(piece))
		err := c.send(ctx, r)
		if err != nil || len(data) == 0 {
			return err
		}
		o.Offset += int64(len(piece))
	}
}

// Stdin is a process's input, sent by [Client.WriteStdin].
type Stdin struct {
	write func([]byte, StdinOptions) error
	next  StdinOptions
}

// Stdin returns the input of one named writer, from its start. A program that is run again under the same
// name skips what its first run delivered. ctx bounds every write.
func (c *Client) Stdin(ctx context.Context, id, processID, writer string) *Stdin {
	write := func(data []byte, o StdinOptions) error { return c.WriteStdin(ctx, id, processID, data, o) }
	return &Stdin{write: write, next: StdinOptions{Writer: writer}}
}

// Write returns once the process has accepted data.
func (s *Stdin) Write(data []byte) (int, error) {
	if err := s.write(data, s.next); err != nil {
		return 0, err
	}
	s.next.Offset += int64(len(data))
	return len(data), nil
}

// CloseInput closes the process's stdin after what was written.
func (s *Stdin) CloseInput() error {
	s.next.Close = true
	return s.write(nil, s.next)
}
