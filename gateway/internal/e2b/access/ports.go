package access

import (
	"context"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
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

// TrafficToken returns what a request for one of a sandbox's private ports, or for its contexts, must show.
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
	session, visitor, err := g.visit(r.Context(), id)
	if err != nil {
		return nil, err
	}
	options, ok := OptionsOf(session)
	switch {
	case !ok:
		return nil, errNoSandbox
	case options.Private && !g.hasTrafficToken(r, id):
		return nil, protocol.ErrForbidden.Errorf("the sandbox's ports are private; send its token as %s", trafficHeader)
	case !options.Usable(session):
		return nil, protocol.ErrConflict.Errorf("the sandbox is paused; connect to it, or create it with auto-resume")
	}
	r.Header.Del(trafficHeader)
	expires := time.Now().Add(longestVisit)
	return &frontend.OpenPort{Principal: attacher(visitor), ExpiresAt: expires, Host: options.Host}, nil
}

// Visited is [Gate.Sandboxed] for the routes to which the SDKs send no access token. It also takes the traffic token,
// and needs that even if the sandbox's ports are public.
func (g *Gate) Visited(handle func(echo.Context, Sandbox) error) echo.HandlerFunc {
	sandboxed := g.Sandboxed(handle)
	return func(c echo.Context) error {
		r := c.Request()
		if r.Header.Get(tokenHeader) != "" || r.Header.Get(trafficHeader) == "" {
			return sandboxed(c)
		}
		id, ok := ParseID(r.Header.Get(IDHeader))
		if !ok || !g.hasTrafficToken(r, id) {
			return protocol.ErrTokenInvalid.Errorf("%s is not this sandbox's", trafficHeader)
		}
		_, visitor, err := g.visit(r.Context(), id)
		if wire.IsGone(err) {
			return ErrNotRunning
		}
		if err != nil {
			return err
		}
		token, err := signToken(g.key(), visitor, time.Now())
		if err != nil {
			return err
		}
		r.Header.Set(tokenHeader, token)
		return sandboxed(c)
	}
}

func (g *Gate) hasTrafficToken(r *http.Request, id ID) bool {
	return g.anyKey(r.Header.Get(trafficHeader), func(key []byte) string { return id.sign(key, "traffic") })
}

// visit returns the session that an id leads to, and whom a visitor to it acts as.
func (g *Gate) visit(ctx context.Context, id ID) (*protocol.Session, cluster.AwakeSession, error) {
	b := g.routes.Backend
	tenant, err := b.FindTenant(ctx, id.tenantDigest)
	visitor := cluster.AwakeSession{Tenant: tenant, ID: id.Session, Mint: firstMint}
	if err != nil {
		return nil, visitor, err
	}
	identity := auth.Identity{Principal: attacher(visitor), ExpiresAt: time.Now().Add(longestVisit)}
	session, err := b.As(ctx, identity, cluster.NewRequestID()).Session(ctx, id.Session)
	if err != nil {
		return nil, visitor, err
	}
	visitor.Owner = cluster.Owner{Issuer: session.Issuer, Subject: session.Subject}
	return session, visitor, nil
}
