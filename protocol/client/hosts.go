package client

import (
	"context"
	"net/http"

	"github.com/berth-sh/berth/protocol"
)

// Hosts returns the live vmhosts. It takes the scope operator.
func (c *Client) Hosts(ctx context.Context) ([]protocol.Host, error) {
	list, err := fetch[protocol.HostList](ctx, c, request{method: http.MethodGet, collection: "hosts"})
	if err != nil {
		return nil, err
	}
	return list.Hosts, nil
}

// DrainHost has the vmhost of that name or id begin to move or store its sessions.
// It is done when [Client.Hosts] shows it as drained. It takes the scope operator.
func (c *Client) DrainHost(ctx context.Context, name string) (*protocol.Host, error) {
	return fetch[protocol.Host](ctx, c, request{method: http.MethodPost, collection: "hosts", path: []string{name, "drain"}})
}
