package client

import (
	"context"

	"github.com/berth-sh/berth/protocol"
)

// Tenant returns a tenant's settings, to an operator or to its admin.
func (c *Client) Tenant(ctx context.Context, name string) (*protocol.Tenant, error) {
	return fetch[protocol.Tenant](ctx, c, newRequest(protocol.OpGetTenant, name))
}

// Tenants returns every tenant that has settings or data. It takes the scope operator.
func (c *Client) Tenants(ctx context.Context) ([]protocol.Tenant, error) {
	open := func(p *protocol.TenantList) ([]protocol.Tenant, string) { return p.Tenants, p.NextCursor }
	return collect(pages(ctx, c, newRequest(protocol.OpListTenants), open))
}

// SetTenant replaces all of a tenant's settings. It takes the scope operator.
func (c *Client) SetTenant(ctx context.Context, name string, s protocol.TenantSettings) (*protocol.Tenant, error) {
	return fetch[protocol.Tenant](ctx, c, newRequest(protocol.OpSetTenant, name).with(s))
}

// DeleteTenant deletes a tenant for good, with its sessions, sockets and data. It takes the scope operator.
func (c *Client) DeleteTenant(ctx context.Context, name string) error {
	return c.send(ctx, newRequest(protocol.OpDeleteTenant, name))
}
