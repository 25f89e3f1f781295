package client

import (
	"cmp"
	"context"

	"github.com/berth-sh/berth/protocol"
)

// Contexts returns a session's contexts, oldest first, without waking it.
func (c *Client) Contexts(ctx context.Context, id string) ([]protocol.CodeContext, error) {
	open := func(p *protocol.ContextList) ([]protocol.CodeContext, string) { return p.Contexts, "" }
	return collect(pages(ctx, c, newRequest(protocol.OpListContexts, id), open))
}

// CreateContext returns a context once its kernel is ready. A request with no name is given one, so that a retry
// cannot make a second.
func (c *Client) CreateContext(
	ctx context.Context, id string, r protocol.ContextRequest,
) (*protocol.CodeContext, error) {
	r.Name = cmp.Or(r.Name, randomName("x_"))
	return fetch[protocol.CodeContext](ctx, c, newRequest(protocol.OpCreateContext, id).with(r))
}

// RestartContext ends a context's cells, and has it forget its variables. It is never retried.
func (c *Client) RestartContext(ctx context.Context, id, name string) (*protocol.CodeContext, error) {
	return fetch[protocol.CodeContext](ctx, c, newRequest(protocol.OpRestartContext, id, name))
}

// InterruptContext stops the cells that run or wait in a context, which keeps its variables. It is never retried.
func (c *Client) InterruptContext(ctx context.Context, id, name string) error {
	return c.send(ctx, newRequest(protocol.OpInterruptContext, id, name))
}

// DeleteContext ends a context's cells and its kernel, and forgets it. It is never retried.
func (c *Client) DeleteContext(ctx context.Context, id, name string) error {
	return c.send(ctx, newRequest(protocol.OpDeleteContext, id, name))
}
