package backend

import (
	"context"
	"errors"
	"io"
	"net/url"
	"strconv"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// StartProcess starts a terminal or a command, and returns at once.
func (c *Caller) StartProcess(ctx context.Context, id string, r protocol.ProcessRequest) (*protocol.Process, error) {
	return fetch[protocol.Process](ctx, c, Request{Op: protocol.OpStartProcess, IDs: []string{id}}, r)
}

func (c *Caller) Process(ctx context.Context, session, id string) (*protocol.Process, error) {
	return fetch[protocol.Process](ctx, c, Request{Op: protocol.OpGetProcess, IDs: []string{session, id}}, nil)
}

// KillProcess ends a process and all its children, and returns its last record.
func (c *Caller) KillProcess(ctx context.Context, session, id string) (*protocol.Process, error) {
	return fetch[protocol.Process](ctx, c, Request{Op: protocol.OpKillProcess, IDs: []string{session, id}}, nil)
}

// Output returns what one stream has from offset at on. The caller closes it.
func (c *Caller) Output(ctx context.Context, session, id string, of protocol.Stream, at int64) (io.ReadCloser, error) {
	query := url.Values{"stream": {string(of)}, "offset": {strconv.FormatInt(at, 10)}}
	response, err := c.open(ctx, Request{Op: protocol.OpReadOutput, IDs: []string{session, id}, Query: query})
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// Wait returns the result of a process once it has ended, with up to most bytes of each stream.
// It waits on whichever host has the process, however often that changes.
func (c *Caller) Wait(ctx context.Context, session, id string, most int) (*protocol.Result, error) {
	process, err := c.Process(ctx, session, id)
	if err != nil {
		return nil, err
	}
	result, err := fetch[protocol.Result](ctx, c, resultRequest(session, process, most), nil)
	return orLost(process, result, err)
}

// Result is [Caller.Wait] as a part of a request that has already found the process.
func (c *Caller) Result(ctx context.Context, id string, seen *protocol.Process, most int) (*protocol.Result, error) {
	result := new(protocol.Result)
	err := c.Fetch(ctx, resultRequest(id, seen, most), result)
	return orLost(seen, result, err)
}

func resultRequest(session string, process *protocol.Process, most int) Request {
	return Request{Op: protocol.OpGetProcess, IDs: []string{session, process.ID}, Query: url.Values{
		"wait": {"true"}, "max_output": {strconv.Itoa(most)}, "generation": {strconv.Itoa(process.Generation)},
	}}
}

// orLost makes up the result of a process whose host died before storing it. An ending that was seen still stands.
func orLost(seen *protocol.Process, result *protocol.Result, err error) (*protocol.Result, error) {
	if !errors.Is(err, protocol.ErrProcessNotFound) && !errors.Is(err, protocol.ErrGenerationChanged) {
		return result, err
	}
	lost := &protocol.Result{
		Process: *seen, Truncated: seen.StdoutBytes+seen.StderrBytes > 0,
		StdoutOmitted: seen.StdoutBytes, StderrOmitted: seen.StderrBytes,
	}
	lost.Partial = true
	if lost.Status == protocol.StatusRunning {
		lost.Status, lost.EndedAt = protocol.StatusLost, time.Now().UTC()
	}
	return lost, nil
}
