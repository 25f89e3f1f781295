package hosts

import (
	"cmp"
	"context"
	"net/http"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/directory"
)

// Dial opens a socket to whichever host has the caller's session.
func (h *Hosts) Dial(ctx context.Context, c Caller) (conn *websocket.Conn, err error) {
	path := "/v1/sessions/" + c.Session + "/socket"
	err = h.route(ctx, c.Session, func(host directory.Host) error {
		// The library keeps only the start of a refusal's body, so read it first.
		var refusal error
		client := &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			response, err := h.transport.RoundTrip(r)
			if err == nil && response.StatusCode != http.StatusSwitchingProtocols {
				refusal = h.refusal(host, response)
			}
			return response, err
		})}
		options := &websocket.DialOptions{HTTPClient: client, HTTPHeader: http.Header{}}
		if err := h.authorize(options.HTTPHeader, c, http.MethodGet, path); err != nil {
			return err
		}
		listedCtx, cancel := h.whileListed(ctx, host.ID)
		defer cancel()
		var err error
		if conn, _, err = websocket.Dial(listedCtx, host.URL+path, options); err != nil {
			return cmp.Or(refusal, h.unanswered(ctx, host, err, true))
		}
		conn.SetReadLimit(protocol.MaxServerFrame)
		return nil
	})
	return conn, err
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
