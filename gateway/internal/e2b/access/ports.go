package access

import (
	"net/http"
	"time"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

const (
	// firstMint is that of a session whose tokens have never been revoked. An id cannot change, so a revocation
	// closes its ports for good.
	firstMint = 1
	// longestVisit ends a request or a WebSocket to a port.
	longestVisit = 24 * time.Hour
)

var errNoSandbox = protocol.ErrSessionNotFound.Errorf("there is no such sandbox")

// TrafficToken returns what a request for one of a sandbox's private ports must show.
func (g *Gate) TrafficToken(id ID) string { return id.sign(cluster.SigningKey(g.key()), "traffic") }

// OpenPort is a [frontend.PortOpener] for the host names that getHost returns.
func (g *Gate) OpenPort(r *http.Request, text string) (*frontend.OpenPort, error) {
	id, ok := ParseID(text)
	if !ok || id.proof == "" {
		return nil, nil
	}
	if !g.genuine(id) {
		return nil, errNoSandbox
	}
	b, ctx := g.routes.Backend, r.Context()
	tenant, err := b.FindTenant(ctx, id.tenantDigest)
	if err != nil {
		return nil, err
	}
	visitor := attacher(cluster.AwakeSession{Tenant: tenant, ID: id.Session, Mint: firstMint})
	identity := auth.Identity{Principal: visitor, ExpiresAt: time.Now().Add(longestVisit)}
	session, err := b.As(ctx, identity, cluster.NewRequestID()).Session(ctx, id.Session)
	if err != nil {
		return nil, err
	}
	options, ok := OptionsOf(session)
	shown := r.Header.Get(trafficHeader)
	switch {
	case !ok:
		return nil, errNoSandbox
	case options.Private && !g.anyKey(shown, func(key []byte) string { return id.sign(key, "traffic") }):
		return nil, protocol.ErrForbidden.Errorf("this sandbox's ports are private; send its token as %s", trafficHeader)
	case !options.usable(session):
		return nil, protocol.ErrConflict.Errorf("the sandbox is paused; connect to it, or create it with auto-resume")
	}
	r.Header.Del(trafficHeader)
	visitor.Owner = cluster.Owner{Issuer: session.Issuer, Subject: session.Subject}
	return &frontend.OpenPort{Principal: visitor, ExpiresAt: identity.ExpiresAt, Host: options.Host}, nil
}
