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

func (o WaitOptions) query() url.Values {
	query := url.Values{"wait": {"true"}}
	if o.MaxOutput != 0 {
		query.Set("max_output", strconv.Itoa(o.MaxOutput))
	}
	return query
}

// Run starts a command and returns its result; one that fails is no error. A
// request with no ID is given one, so that a cut connection cannot run it twice.
// The command outlives ctx: choose its ID to wait for it again, or to kill it.
func (c *Client) Run(ctx context.Context, sessionID string, r protocol.ProcessRequest, o WaitOptions) (*protocol.Result, error) {
	return c.awaitResult(ctx, request{method: http.MethodPost, path: []string{sessionID, "processes"}, query: o.query(), body: named(r)})
}

// Wait returns the result of a process once it has ended, and keeps its session awake until then.
func (c *Client) Wait(ctx context.Context, sessionID, processID string, o WaitOptions) (*protocol.Result, error) {
	return c.awaitResult(ctx, request{method: http.MethodGet, path: []string{sessionID, "processes", processID}, query: o.query()})
}

// awaitResult starts its attempts afresh when a connection breaks after a
// heartbeat, since a long wait may outlast many gateways and proxies.
func (c *Client) awaitResult(ctx context.Context, r request) (*protocol.Result, error) {
	for breaks := 0; ; breaks++ {
		var result protocol.Result
		waited := false
		err := c.do(ctx, r, func(body io.ReadCloser) error {
			defer body.Close()
			data, err := io.ReadAll(io.LimitReader(body, 2*maxResponseBytes)) // two streams, escaped and in base64
			if len(bytes.TrimSpace(data)) == 0 {
				err, waited = fmt.Errorf("the connection to %s ended before the process did", c.url), len(data) > 0
			}
			switch {
			case waited:
				return finalError{err}
			case err != nil:
				return err
			case json.Unmarshal(data, &result) != nil || result.Status == "":
				return finalError{fmt.Errorf("%s does not answer like a Berth gateway", c.url)}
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
func (c *Client) WriteStdin(ctx context.Context, sessionID, processID string, data []byte, o StdinOptions) error {
	if o.Writer == "" {
		o.Writer, o.Offset = randomName("w"), 0
	}
	for {
		piece := data[:min(len(data), protocol.MaxBodyBytes)]
		data = data[len(piece):]
		query := url.Values{"writer": {o.Writer}, "offset": {strconv.FormatInt(o.Offset, 10)}}
		if o.Close && len(data) == 0 {
			query.Set("close", "true")
		}
		path := []string{sessionID, "processes", processID, "stdin"}
		err := c.send(ctx, request{method: http.MethodPost, path: path, query: query, upload: newUpload(bytes.NewReader(piece))})
		if err != nil || len(data) == 0 {
			return err
		}
		o.Offset += int64(len(piece))
	}
}
