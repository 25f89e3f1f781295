package backend

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/berth-sh/berth/gateway/internal/hosts"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// askTimeout bounds the wait for one of several hosts.
const askTimeout = 3 * time.Second

// itself is the gateway, when it must find out whose a request is. What it learns is not for the request's sender.
func (b *Backend) itself() hosts.Caller {
	operator := cluster.Principal{
		Tenant: "gateway", Owner: cluster.Owner{Issuer: cluster.OwnIssuer, Subject: "gateway"},
		Scopes: []protocol.Scope{protocol.ScopeOperator},
	}
	return hosts.Caller{Hosts: b.Hosts, Principal: operator, RequestID: cluster.NewRequestID()}
}

// FindTenant returns the tenant that has a [cluster.TenantDigest]. The digest must be one that a gateway has signed.
func (b *Backend) FindTenant(ctx context.Context, digest string) (tenant string, err error) {
	if known, ok := b.tenants.Load(digest); ok {
		return known.(string), nil
	}
	err = b.itself().Fetch(ctx, "", Request{Op: cluster.OpFindTenant, IDs: []string{digest}}, &tenant)
	if err == nil {
		b.tenants.Store(digest, tenant)
	}
	return tenant, err
}

// AwakeSessions returns the sessions of every tenant that run on the hosts that answer.
func (b *Backend) AwakeSessions(ctx context.Context) ([]cluster.AwakeSession, error) {
	listed, err := b.Hosts.List(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	found := make([][]cluster.AwakeSession, len(listed))
	var asking sync.WaitGroup
	for i, host := range listed {
		// The sessions of a host that does not answer could not be served either.
		asking.Go(func() { _ = b.itself().Ask(ctx, host, Request{Op: cluster.OpListAwake}, &found[i]) })
	}
	asking.Wait()
	return slices.Concat(found...), nil
}
