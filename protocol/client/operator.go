package client

import (
	"context"
	"fmt"
	"slices"
	"time"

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

// Hosts returns the live vmhosts. It takes the scope operator.
func (c *Client) Hosts(ctx context.Context) ([]protocol.Host, error) {
	open := func(p *protocol.HostList) ([]protocol.Host, string) { return p.Hosts, "" }
	return collect(pages(ctx, c, newRequest(protocol.OpListHosts), open))
}

// DrainHost has the vmhost of that name or id begin to move or store its sessions.
// [Client.WaitDrained] waits until it is done. It takes the scope operator.
func (c *Client) DrainHost(ctx context.Context, name string) (*protocol.Host, error) {
	return fetch[protocol.Host](ctx, c, newRequest(protocol.OpDrainHost, name))
}

// WaitDrained returns a host once [Client.Hosts] shows it as drained.
func (c *Client) WaitDrained(ctx context.Context, host *protocol.Host) (*protocol.Host, error) {
	const pollEvery = 250 * time.Millisecond
	const maxAbsence = 10 * time.Second // a host is missing for a moment after Redis is wiped
	seen := time.Now()
	for host.State != protocol.HostDrained {
		if err := sleep(ctx, pollEvery); err != nil {
			return nil, err
		}
		hosts, err := c.Hosts(ctx)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(hosts, func(h protocol.Host) bool { return h.ID == host.ID }); i >= 0 {
			host = &hosts[i]
			seen = time.Now()
		}
		if time.Since(seen) > maxAbsence {
			return nil, fmt.Errorf("%s went away before it was seen to be drained; "+
				"its log says whether it stored every session", host.Name)
		}
	}
	return host, nil
}
