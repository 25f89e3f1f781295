package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// interruptTimeout bounds the interrupt of a cell that its caller has given up on.
const interruptTimeout = 10 * time.Second

// CodeOptions says where what a cell reports goes as it comes: in order, and each part once. Every field is optional.
// The [protocol.Execution] has all of it as well.
type CodeOptions struct {
	Stdout, Stderr io.Writer
	OnResult       func(protocol.CellResult) error
}

// NewCellID returns an ID for a cell that no other client will choose.
func NewCellID() string { return randomName("c_") }

// RunCode runs a cell in a context that keeps its variables, once however often the connection is cut.
// A cell that fails is no error: its execution has one. If ctx ends, or one of o fails, the cell is interrupted.
func (c *Client) RunCode(
	ctx context.Context, id string, r protocol.CodeRequest, o CodeOptions,
) (*protocol.Execution, error) {
	r.ID = cmp.Or(r.ID, NewCellID())
	reader := &cellReader{client: c, session: id, cell: r.ID, options: o}
	execution, err := reader.follow(ctx, newRequest(protocol.OpRunCode, id).with(r))
	if err == nil || ctx.Err() == nil && !reader.refused {
		return execution, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), interruptTimeout)
	defer cancel()
	if failed := c.InterruptCell(ctx, id, r.ID); failed != nil && !errors.Is(failed, protocol.ErrCellNotFound) {
		return nil, fmt.Errorf("%w; cell %s may still be running: %w", err, r.ID, failed)
	}
	return nil, err
}

// WaitCell follows a cell that was sent before, from its start to its end. The cell outlives ctx.
func (c *Client) WaitCell(ctx context.Context, id, cellID string, o CodeOptions) (*protocol.Execution, error) {
	reader := &cellReader{client: c, session: id, cell: cellID, options: o}
	return reader.follow(ctx, reader.rest())
}

// InterruptCell stops one cell, be it running or waiting, and returns once it has ended.
func (c *Client) InterruptCell(ctx context.Context, id, cellID string) error {
	return c.send(ctx, newRequest(protocol.OpInterruptCell, id, cellID))
}

// cellReader gathers the events of one cell, over as many connections as that takes.
type cellReader struct {
	client        *Client
	session, cell string
	options       CodeOptions

	last           int64 // the ID of the last event
	execution      protocol.Execution
	stdout, stderr strings.Builder
	refused        bool // one of the options has failed
}

// follow never repeats a request that has been accepted, so that a session which has lost the cell cannot run it again.
func (c *cellReader) follow(ctx context.Context, r request) (*protocol.Execution, error) {
	c.execution.Results = []protocol.CellResult{}
	for breaks := 0; ; breaks++ {
		setQuery(r, "stream", true)
		resp, err := c.client.stream(ctx, r)
		if err != nil {
			return nil, err
		}
		before := c.last
		err = c.read(resp.Body)
		if c.last > before {
			breaks = 0
		}
		switch {
		case err == nil:
			c.execution.Stdout = c.stdout.String()
			c.execution.Stderr = c.stderr.String()
			return &c.execution, nil
		case c.refused || !transient(err) || breaks == maxWaitBreaks:
			return nil, err
		}
		if err := sleep(ctx, c.client.backoff.delay(0, err)); err != nil {
			return nil, err
		}
		r = c.rest()
	}
}

// rest asks for the events that have not come yet.
func (c *cellReader) rest() request {
	r := newRequest(protocol.OpGetCell, c.session, c.cell)
	setQuery(r, "generation", c.execution.Generation)
	r.header.Set("Last-Event-ID", strconv.FormatInt(c.last, 10))
	return r
}

// read closes body, and returns nil once the cell has ended.
func (c *cellReader) read(body io.ReadCloser) error {
	defer body.Close()
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxResponseBytes)
	var data []byte
	for lines.Scan() {
		if value, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: ")); ok {
			data = bytes.Clone(value)
		}
		if len(lines.Bytes()) > 0 || data == nil { // only an empty line shows that those before it were whole
			continue
		}
		var event protocol.CellEvent
		if err := json.Unmarshal(data, &event); err != nil {
			return c.client.notAGateway(err)
		}
		data = nil
		if err := c.add(event); err != nil {
			c.refused = true
			return err
		}
		if event.Type == protocol.CellEventEnd {
			return nil
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return protocol.ErrTooLarge.Errorf("an event from %s is over %d bytes", c.client.url, maxResponseBytes)
	}
	return fmt.Errorf("the connection to %s ended before cell %s did", c.client.url, c.cell)
}

func (c *cellReader) add(event protocol.CellEvent) error {
	c.last = event.ID
	switch {
	case event.Cell != nil:
		c.execution.Cell = *event.Cell
	case event.Error != nil:
		c.execution.Error = event.Error
	case event.Type == protocol.CellEventStdout:
		return keepAndWrite(&c.stdout, c.options.Stdout, event.Text)
	case event.Type == protocol.CellEventStderr:
		return keepAndWrite(&c.stderr, c.options.Stderr, event.Text)
	case event.Type == protocol.CellEventResult:
		c.execution.Results = append(c.execution.Results, event.Result)
		if c.options.OnResult != nil {
			return c.options.OnResult(event.Result)
		}
	}
	return nil
}

func keepAndWrite(kept *strings.Builder, w io.Writer, text string) error {
	kept.WriteString(text)
	if w == nil {
		return nil
	}
	_, err := io.WriteString(w, text)
	return err
}
