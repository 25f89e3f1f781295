package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/berth-sh/berth/protocol"
)

// Tenant returns a tenant's settings, to an operator or to its admin.
func (c *Client) Tenant(ctx context.Context, name string) (*protocol.Tenant, error) {
	return fetch[protocol.Tenant](ctx, c, request{method: http.MethodGet, collection: "tenants", path: []string{name}})
}

// Tenants returns every tenant that has settings or data. It takes the scope operator.
func (c *Client) Tenants(ctx context.Context) ([]protocol.Tenant, error) {
	all, query := []protocol.Tenant{}, url.Values{}
	for {
		page, err := fetch[protocol.TenantList](ctx, c, request{method: http.MethodGet, collection: "tenants", query: query})
		if err != nil {
			return nil, err
		}
		if all = append(all, page.Tenants...); page.NextCursor == "" {
			return all, nil
		}
		query.Set("cursor", page.NextCursor)
	}
}

// SetTenant replaces all of a tenant's settings. It takes the scope operator.
func (c *Client) SetTenant(ctx context.Context, name string, settings protocol.TenantSettings) (*protocol.Tenant, error) {
	return fetch[protocol.Tenant](ctx, c, request{method: http.MethodPut, collection: "tenants", path: []string{name}, body: settings})
}

// DeleteTenant deletes a tenant for good, with its sessions, sockets and data. It takes the scope operator.
func (c *Client) DeleteTenant(ctx context.Context, name string) error {
	return c.send(ctx, request{method: http.MethodDelete, collection: "tenants", path: []string{name}})
}
