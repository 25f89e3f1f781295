package client

import (
	"context"
	"strconv"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/portconn"
)

// CreatePreview returns a link that serves one port of the session over HTTP. It does not wake the session.
func (c *Client) CreatePreview(ctx context.Context, id string, r protocol.PreviewRequest) (*protocol.Preview, error) {
	return fetch[protocol.Preview](ctx, c, newRequest(protocol.OpCreatePreview, id).with(r))
}

// DialPort wakes the session and connects to a TCP port in it. If nothing
// listens there, the error is [protocol.ErrPortClosed]. ctx bounds only the
// connecting. The connection ends at a pause, and with the token that opened
// it, so a client that has a [TokenSource] takes a new token for each.
func (c *Client) DialPort(ctx context.Context, id string, port int) (conn *portconn.Conn, err error) {
	number := strconv.Itoa(port)
	if _, err := protocol.ParsePort(number); err != nil {
		return nil, err
	}
	if c.source != nil {
		c.setToken("")
	}
	err = c.retry(ctx, maxAttempts, func() error {
		socket, err := c.dial(ctx, newRequest(protocol.OpOpenPort, id, number))
		if err == nil {
			conn = portconn.New(socket, 0)
		}
		return err
	})
	return conn, err
}
