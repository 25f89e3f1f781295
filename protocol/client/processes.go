package client

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/berth-sh/berth/protocol"
)

// StartProcess starts a terminal or a command and returns at once. A request
// with no ID is given one, so that a retry cannot run it twice.
func (c *Client) StartProcess(ctx context.Context, sessionID string, r protocol.ProcessRequest) (*protocol.Process, error) {
	r = named(r)
	return fetch[protocol.Process](ctx, c, request{method: http.MethodPost, path: []string{sessionID, "processes"}, body: r})
}

func named(r protocol.ProcessRequest) protocol.ProcessRequest {
	if r.ID == "" {
		r.ID = randomName("p_")
	}
	return r
}

// Processes returns a session's processes, oldest first.
func (c *Client) Processes(ctx context.Context, sessionID string) ([]protocol.Process, error) {
	list, err := fetch[protocol.ProcessList](ctx, c, request{method: http.MethodGet, path: []string{sessionID, "processes"}})
	if err != nil {
		return nil, err
	}
	return list.Processes, nil
}

// Process returns the record of one process.
func (c *Client) Process(ctx context.Context, sessionID, processID string) (*protocol.Process, error) {
	return fetch[protocol.Process](ctx, c, request{method: http.MethodGet, path: []string{sessionID, "processes", processID}})
}

// KillProcess ends a process and all its children, and returns its last record.
func (c *Client) KillProcess(ctx context.Context, sessionID, processID string) (*protocol.Process, error) {
	path := []string{sessionID, "processes", processID, "kill"}
	return fetch[protocol.Process](ctx, c, request{method: http.MethodPost, path: path})
}

// SignalProcess sends a signal such as "INT". It is never retried, because a
// signal sent twice may do something else.
func (c *Client) SignalProcess(ctx context.Context, sessionID, processID, signal string) error {
	path := []string{sessionID, "processes", processID, "signal"}
	return c.send(ctx, request{method: http.MethodPost, path: path, body: protocol.SignalRequest{Signal: signal}, once: true})
}

// ResizeProcess sets the size of a terminal.
func (c *Client) ResizeProcess(ctx context.Context, sessionID, processID string, size protocol.Size) error {
	path := []string{sessionID, "processes", processID, "resize"}
	return c.send(ctx, request{method: http.MethodPost, path: path, body: size})
}

// OutputOptions selects output. The zero value is all of stdout so far, and
// fails with [protocol.ErrOutputTrimmed] if its start is no longer retained.
type OutputOptions struct {
	Stream protocol.Stream
	Offset int64
	Oldest bool // in place of Offset, start at the oldest byte retained
	Follow bool // keep reading until the process ends
	// Generation, if set, refuses the read in any other generation.
	Generation int
}

// Output is the raw bytes of one stream, and where they start.
type Output struct {
	io.ReadCloser
	Offset     int64
	Generation int
}

// Output reads one stream; the caller closes it. A cut connection is a read
// error, after which Offset and Generation can resume.
func (c *Client) Output(ctx context.Context, sessionID, processID string, o OutputOptions) (output *Output, err error) {
	query := url.Values{"stream": {string(cmp.Or(o.Stream, protocol.Stdout))}}
	if !o.Oldest {
		query.Set("offset", strconv.FormatInt(o.Offset, 10))
	}
	if o.Follow {
		query.Set("follow", "true")
	}
	if o.Generation != 0 {
		query.Set("generation", strconv.Itoa(o.Generation))
	}
	r := request{method: http.MethodGet, path: []string{sessionID, "processes", processID, "output"}, query: query}
	err = c.exchange(ctx, r, func(resp *http.Response) error {
		output = &Output{ReadCloser: resp.Body, Offset: o.Offset}
		if offset, err := strconv.ParseInt(resp.Header.Get(protocol.OffsetHeader), 10, 64); err == nil {
			output.Offset = offset
		}
		output.Generation, _ = strconv.Atoi(resp.Header.Get(protocol.GenerationHeader))
		return nil
	})
	return output, err
}

// Recording returns a terminal's retained output as asciicast v2; the caller closes it.
func (c *Client) Recording(ctx context.Context, sessionID, processID string) (io.ReadCloser, error) {
	return c.stream(ctx, request{method: http.MethodGet, path: []string{sessionID, "processes", processID, "recording"}})
}
