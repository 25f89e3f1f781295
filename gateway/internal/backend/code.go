package backend

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// StartCell puts a cell in line in its context, and returns at once. An id that exists starts nothing.
func (c *Caller) StartCell(ctx context.Context, session string, r protocol.CodeRequest) (*protocol.Cell, error) {
	return fetch[protocol.Cell](ctx, c, Request{Op: protocol.OpRunCode, IDs: []string{session}}, r)
}

// RunCode runs a cell, and returns it with up to most bytes of each stream. The cell runs on if ctx ends.
func (c *Caller) RunCode(
	ctx context.Context, session string, r protocol.CodeRequest, most int,
) (*protocol.Execution, error) {
	cell, err := c.StartCell(ctx, session, r)
	if err != nil {
		return nil, err
	}
	return c.WaitCell(ctx, session, cell, most)
}

// WaitCell returns all that [Caller.FollowCell] tells of a cell, with up to most bytes of each stream.
func (c *Caller) WaitCell(
	ctx context.Context, session string, cell *protocol.Cell, most int,
) (*protocol.Execution, error) {
	execution := &protocol.Execution{Results: []protocol.CellResult{}}
	var stdout, stderr strings.Builder
	err := c.FollowCell(ctx, session, cell, 0, func(event protocol.CellEvent) error {
		switch event.Type {
		case protocol.CellEventStdout:
			stdout.WriteString(event.Text)
		case protocol.CellEventStderr:
			stderr.WriteString(event.Text)
		case protocol.CellEventResult:
			execution.Results = append(execution.Results, event.Result)
		case protocol.CellEventError:
			execution.Error = event.Error
		case protocol.CellEventStart, protocol.CellEventEnd:
			execution.Cell = *event.Cell
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	execution.Stdout = protocol.HeadAndTail(stdout.String(), most)
	execution.Stderr = protocol.HeadAndTail(stderr.String(), most)
	execution.Truncated = execution.Truncated || max(stdout.Len(), stderr.Len()) > most
	return execution, nil
}

// FollowCell gives each the events of a cell whose ids are above after, once and in order, and keeps the session
// awake until the last. It follows the cell on whichever host has it. An error of each ends it, and is returned.
// A cell for which the template has no kernel is an error before any event.
//
// Of the cell it needs only the id. With the record that [Caller.StartCell] gave, a cell that went with its host
// ends as lost, rather than as not found.
func (c *Caller) FollowCell(
	ctx context.Context, session string, cell *protocol.Cell, after int64, each func(protocol.CellEvent) error,
) error {
	return c.followCell(ctx, session, cell, url.Values{}, after, each)
}

// FollowCellUntilPause is [Caller.FollowCell] from the start, for a front end whose sessions must stay paused.
// A pause that is asked for, or the awake limit, interrupts the cell, and may end the call with an error.
func (c *Caller) FollowCellUntilPause(
	ctx context.Context, session string, cell *protocol.Cell, each func(protocol.CellEvent) error,
) error {
	return c.followCell(ctx, session, cell, url.Values{cluster.UntilPauseQuery: {"true"}}, 0, each)
}

func (c *Caller) followCell(
	ctx context.Context, session string, cell *protocol.Cell, query url.Values, after int64,
	each func(protocol.CellEvent) error,
) error {
	query.Set("generation", strconv.Itoa(cell.Generation))
	for fruitless := 0; fruitless < maxAttempts; fruitless++ {
		response, err := c.open(ctx, Request{
			Op: protocol.OpGetCell, IDs: []string{session, cell.ID}, Query: query,
			Header: http.Header{"Last-Event-Id": {strconv.FormatInt(after, 10)}},
		})
		gone := errors.Is(err, protocol.ErrCellNotFound) || errors.Is(err, protocol.ErrGenerationChanged)
		if gone && cell.Status != "" {
			return tellLost(*cell, after, each)
		}
		if err != nil {
			return err
		}
		ended, err := readCellEvents(response.Body, func(event protocol.CellEvent) error {
			after = event.ID
			fruitless = 0
			return each(event)
		})
		if ended || err != nil {
			return err
		}
	}
	return protocol.ErrInterrupted.Errorf("the session's host keeps breaking off; ask again for cell %s", cell.ID)
}

// readCellEvents closes body. It reports false, with no error, if the host broke off.
func readCellEvents(body io.ReadCloser, each func(protocol.CellEvent) error) (ended bool, err error) {
	defer body.Close()
	decoder := json.NewDecoder(body)
	for {
		var event protocol.CellEvent
		if err := decoder.Decode(&event); err != nil {
			return ended || errors.Is(err, io.EOF), nil // a caller may have had the last already
		}
		if err := each(event); err != nil {
			return false, err
		}
		ended = event.Type == protocol.CellEventEnd
	}
}

// tellLost makes up the last events of a cell whose host died before storing it.
func tellLost(cell protocol.Cell, after int64, each func(protocol.CellEvent) error) error {
	cell.Status, cell.EndedAt = protocol.CellLost, time.Now().UTC()
	cell.Truncated, cell.KernelEnded = true, true
	lost := &protocol.CellError{Name: "CellLost", Value: "the session lost its machine before the cell was stored"}
	if err := each(protocol.CellEvent{Type: protocol.CellEventError, ID: after + 1, Error: lost}); err != nil {
		return err
	}
	return each(protocol.CellEvent{Type: protocol.CellEventEnd, ID: after + 2, Cell: &cell})
}

// InterruptCell stops one cell, be it running or waiting, and returns once it has ended.
func (c *Caller) InterruptCell(ctx context.Context, session, cell string) error {
	return c.callForNothing(ctx, Request{Op: protocol.OpInterruptCell, IDs: []string{session, cell}})
}

// ListContexts does not wake the session.
func (c *Caller) ListContexts(ctx context.Context, session string) (*protocol.ContextList, error) {
	return fetch[protocol.ContextList](ctx, c, Request{Op: protocol.OpListContexts, IDs: []string{session}}, nil)
}

// CreateContext returns a context once its kernel is ready. One that exists with the same settings is returned too.
func (c *Caller) CreateContext(
	ctx context.Context, session string, r protocol.ContextRequest,
) (*protocol.CodeContext, error) {
	return fetch[protocol.CodeContext](ctx, c, Request{Op: protocol.OpCreateContext, IDs: []string{session}}, r)
}

// RestartContext ends a context's cells and its kernel. Its next cell starts without variables.
func (c *Caller) RestartContext(ctx context.Context, session, name string) (*protocol.CodeContext, error) {
	r := Request{Op: protocol.OpRestartContext, IDs: []string{session, name}}
	return fetch[protocol.CodeContext](ctx, c, r, nil)
}

// InterruptContext stops the cells that run or wait in a context, and returns once they have ended.
func (c *Caller) InterruptContext(ctx context.Context, session, name string) error {
	return c.callForNothing(ctx, Request{Op: protocol.OpInterruptContext, IDs: []string{session, name}})
}

// DeleteContext ends a context's cells and its kernel, and forgets it.
func (c *Caller) DeleteContext(ctx context.Context, session, name string) error {
	return c.callForNothing(ctx, Request{Op: protocol.OpDeleteContext, IDs: []string{session, name}})
}

func (c *Caller) callForNothing(ctx context.Context, r Request) error {
	return c.call(ctx, r, func(response *http.Response) error { return response.Body.Close() })
}
