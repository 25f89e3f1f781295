package client

import (
	"cmp"
	"context"
	"io"
	"strconv"

	"github.com/berth-sh/berth/protocol"
)

// StartProcess starts a terminal or a command and returns at once. A request
// with no ID is given one, so that a retry cannot run it twice.
func (c *Client) StartProcess(ctx context.Context, id string, r protocol.ProcessRequest) (*protocol.Process, error) {
	return fetch[protocol.Process](ctx, c, newRequest(protocol.OpStartProcess, id).with(named(r)))
}

// NewProcessID returns an ID for a request that no other client will choose.
func NewProcessID() string { return randomName("p_") }

func named(r protocol.ProcessRequest) protocol.ProcessRequest {
	r.ID = cmp.Or(r.ID, NewProcessID())
	return r
}

// Processes returns a session's processes, oldest first.
func (c *Client) Processes(ctx context.Context, id string) ([]protocol.Process, error) {
	open := func(p *protocol.ProcessList) ([]protocol.Process, string) { return p.Processes, "" }
	return collect(pages(ctx, c, newRequest(protocol.OpListProcesses, id), open))
}

// Process returns the record of one process.
func (c *Client) Process(ctx context.Context, id, processID string) (*protocol.Process, error) {
	return fetch[protocol.Process](ctx, c, newRequest(protocol.OpGetProcess, id, processID))
}

// KillProcess ends a process and all its children, and returns its last record.
func (c *Client) KillProcess(ctx context.Context, id, processID string) (*protocol.Process, error) {
	return fetch[protocol.Process](ctx, c, newRequest(protocol.OpKillProcess, id, processID))
}

// SignalProcess sends a signal such as "INT". It is never retried, because a
// signal sent twice may do something else.
func (c *Client) SignalProcess(ctx context.Context, id, processID, signal string) error {
	return c.send(ctx, newRequest(protocol.OpSignalProcess, id, processID).with(protocol.SignalRequest{Signal: signal}))
}

// ResizeProcess sets the size of a terminal.
func (c *Client) ResizeProcess(ctx context.Context, id, processID string, size protocol.Size) error {
	return c.send(ctx, newRequest(protocol.OpResizeTerminal, id, processID).with(size))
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
func (c *Client) Output(ctx context.Context, id, processID string, o OutputOptions) (*Output, error) {
	r := newRequest(protocol.OpReadOutput, id, processID)
	setQuery(r, "stream", cmp.Or(o.Stream, protocol.Stdout))
	setQuery(r, "follow", o.Follow)
	setQuery(r, "generation", o.Generation)
	if !o.Oldest {
		r.query.Set("offset", strconv.FormatInt(o.Offset, 10))
	}
	resp, err := c.stream(ctx, r)
	if err != nil {
		return nil, err
	}
	output := &Output{ReadCloser: resp.Body, Offset: o.Offset}
	if offset, err := strconv.ParseInt(resp.Header.Get(protocol.OffsetHeader), 10, 64); err == nil {
		output.Offset = offset
	}
	output.Generation, _ = strconv.Atoi(resp.Header.Get(protocol.GenerationHeader))
	return output, nil
}

// Recording returns a terminal's retained output as asciicast v2; the caller closes it.
func (c *Client) Recording(ctx context.Context, id, processID string) (io.ReadCloser, error) {
	resp, err := c.stream(ctx, newRequest(protocol.OpGetRecording, id, processID))
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}
