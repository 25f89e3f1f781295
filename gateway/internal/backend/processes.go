package backend

import (
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"strconv"

	"github.com/berth-sh/berth/protocol"
)

// RunningProcesses returns those that run, oldest first.
func (c *Caller) RunningProcesses(ctx context.Context, session string) ([]protocol.Process, error) {
	return c.listProcesses(ctx, session, url.Values{"running": {"true"}})
}

// ProcessesWithPID returns those that have, or had, a pid in the guest, oldest first.
func (c *Caller) ProcessesWithPID(ctx context.Context, session string, pid int64) ([]protocol.Process, error) {
	return c.listProcesses(ctx, session, url.Values{"guest_pid": {strconv.FormatInt(pid, 10)}})
}

func (c *Caller) listProcesses(ctx context.Context, session string, query url.Values) ([]protocol.Process, error) {
	r := Request{Op: protocol.OpListProcesses, IDs: []string{session}, Query: query}
	list, err := fetch[protocol.ProcessList](ctx, c, r, nil)
	if err != nil {
		return nil, err
	}
	return list.Processes, nil
}

// SignalProcess signals a command's process group, or a terminal's foreground job.
func (c *Caller) SignalProcess(ctx context.Context, session, id, signal string) error {
	r := Request{Op: protocol.OpSignalProcess, IDs: []string{session, id}}
	return c.tell(ctx, r, protocol.SignalRequest{Signal: signal})
}

func (c *Caller) ResizeTerminal(ctx context.Context, session, id string, size protocol.Size) error {
	return c.tell(ctx, Request{Op: protocol.OpResizeTerminal, IDs: []string{session, id}}, size)
}

// tell is a typed call that sends JSON, and has no answer.
func (c *Caller) tell(ctx context.Context, r Request, body any) (err error) {
	r.Body, err = json.Marshal(body)
	if err != nil {
		return err
	}
	return c.callForNothing(ctx, r)
}

// WriteInput returns once the process has accepted all of data, each byte once.
func (c *Caller) WriteInput(ctx context.Context, session, id string, data []byte) error {
	for part := range slices.Chunk(data, protocol.MaxBodyBytes) {
		r := Request{Op: protocol.OpWriteInput, IDs: []string{session, id}, Body: part}
		if err := c.callForNothing(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

// CloseInput ends a command's input after what it has accepted.
func (c *Caller) CloseInput(ctx context.Context, session, id string) error {
	r := Request{Op: protocol.OpWriteInput, IDs: []string{session, id}, Query: url.Values{"close": {"true"}}}
	return c.callForNothing(ctx, r)
}
