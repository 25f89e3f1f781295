package hosts

import (
	"context"
	"fmt"
	"net/http"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/protocol/portconn"
)

// DialPort connects to a port of the caller's session, and wakes it for that.
// ctx bounds only the connecting. The connection ends if its host leaves the directory.
func (h *Hosts) DialPort(ctx context.Context, c Caller, port int) (conn *portconn.Conn, err error) {
	path := fmt.Sprintf("/v1/sessions/%s/ports/%d", c.Session, port)
	err = h.route(ctx, c.Session, func(host directory.Host) error {
		listed, cancel := h.whileListed(context.WithoutCancel(ctx), host.ID)
		defer context.AfterFunc(ctx, cancel)()
		socket, _, err := websocket.Dial(listed, host.URL+path, &websocket.DialOptions{
			HTTPClient: &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
				return h.handshake(ctx, host, c, r)
			})},
		})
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

// handshake sends a WebSocket's opening request, and turns any answer but a yes into an error.
func (h *Hosts) handshake(ctx context.Context, host directory.Host, c Caller, r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	if err := h.authorize(r.Header, c, r.Method, r.URL.Path); err != nil {
		return nil, err
	}
	response, err := h.transport.RoundTrip(r)
	if err != nil {
		return nil, h.unanswered(ctx, host, err, true)
	}
	if response.StatusCode != http.StatusSwitchingProtocols {
		defer response.Body.Close()
		return nil, h.refusal(host, response)
	}
	return response, nil
}
