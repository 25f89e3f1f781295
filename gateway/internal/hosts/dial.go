package hosts

import (
	"context"
	"net/http"
	"strconv"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/protocol/portconn"
)

// Dial opens a socket to whichever host has the session.
func (c Caller) Dial(ctx context.Context, session string) (conn *websocket.Conn, err error) {
	err = c.route(ctx, session, func(host directory.Host) (err error) {
		listed, cancel := c.whileListed(ctx, host.ID)
		defer cancel()
		conn, err = c.dial(ctx, listed, host, Request{Op: protocol.OpOpenSocket, IDs: []string{session}})
		return err
	})
	if err == nil {
		conn.SetReadLimit(protocol.MaxServerFrame)
	}
	return conn, err
}

// DialPort connects to a port of the caller's session, and wakes it for that.
// ctx bounds only the connecting. The connection ends if its host leaves the directory.
func (c Caller) DialPort(ctx context.Context, session string, port int) (conn *portconn.Conn, err error) {
	r := Request{Op: protocol.OpOpenPort, IDs: []string{session, strconv.Itoa(port)}}
	err = c.route(ctx, session, func(host directory.Host) error {
		listed, cancel := c.whileListed(context.WithoutCancel(ctx), host.ID)
		defer context.AfterFunc(ctx, cancel)()
		socket, err := c.dial(ctx, listed, host, r)
		if err != nil {
			cancel()
			return err
		}
		conn = portconn.New(socket, 0)
		context.AfterFunc(conn.Context(), cancel)
		context.AfterFunc(listed, func() {
			if conn.Context().Err() == nil {
				conn.End(protocol.ErrInterrupted.Errorf("the session's host was lost"))
			}
		})
		return nil
	})
	return conn, err
}

// dial makes a handshake that lasts no longer than listed. It reads a refusal itself, since the library keeps
// only the start of one.
func (c Caller) dial(ctx, listed context.Context, host directory.Host, r Request) (*websocket.Conn, error) {
	path, err := r.Op.Path(r.IDs...)
	if err != nil {
		return nil, err
	}
	transport := roundTripper(func(request *http.Request) (*http.Response, error) {
		return c.roundTrip(ctx, host, r.Op.Retry, request.Clone(request.Context()))
	})
	options := &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}}
	conn, _, err := websocket.Dial(listed, host.URL+path, options)
	return conn, err
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
