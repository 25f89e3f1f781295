package client

import (
	"context"
	"net/http"
	"strconv"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/portconn"
)

// CreatePreview returns a link that serves one port of the session over HTTP. It does not wake the session.
func (c *Client) CreatePreview(ctx context.Context, id string, r protocol.PreviewRequest) (*protocol.Preview, error) {
	return fetch[protocol.Preview](ctx, c, request{method: http.MethodPost, path: []string{id, "previews"}, body: r})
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
	address, err := c.address("", []string{id, "ports", number}, nil)
	if err != nil {
		return nil, err
	}
	if c.source != nil {
		c.setToken("")
	}
	err = c.retry(ctx, maxAttempts, func() error {
		header, err := c.authorization(ctx)
		if err != nil {
			return err
		}
		socket, resp, err := websocket.Dial(ctx, address, &websocket.DialOptions{HTTPClient: c.http, HTTPHeader: header})
		if err == nil {
			conn = portconn.New(socket, 0)
		} else if resp != nil && resp.StatusCode != http.StatusSwitchingProtocols {
			return readProblem(resp)
		}
		return err
	})
	return conn, err
}
