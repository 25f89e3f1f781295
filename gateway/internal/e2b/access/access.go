// Package access says who a request in E2B's API is from, and which sandbox it may use.
//
// An API key is a token of Berth's, and a sandbox's access token is one with the scope attach. The vmhosts judge both
// as they do any other.
package access

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// The headers of a request for a sandbox.
const (
	IDHeader      = "E2b-Sandbox-Id"
	PortHeader    = "E2b-Sandbox-Port"
	tokenHeader   = "X-Access-Token"
	trafficHeader = "E2b-Traffic-Access-Token"
)

// tokenPeriod is how often a sandbox's access token changes. Each lasts for two periods, so that a gateway can work
// out every one that holds.
const tokenPeriod = 84 * time.Hour

// Gate is safe for concurrent use.
type Gate struct {
	routes wire.Routes
	awake  *awakeList
}

func New(routes wire.Routes) *Gate {
	return &Gate{routes: routes, awake: &awakeList{turn: make(chan struct{}, 1)}}
}

func (g *Gate) key() []byte { return g.routes.Backend.TokenKey }

// Keyed serves those who have an API key.
func (g *Gate) Keyed(handle frontend.Handler) echo.HandlerFunc {
	return func(c echo.Context) error {
		bearer, _ := auth.FromRequest(c.Request())
		token, err := auth.TokenOfAPIKey(cmp.Or(c.Request().Header.Get("X-API-Key"), bearer))
		if err != nil {
			return err
		}
		caller, err := g.routes.AdmitToken(c, token)
		if err != nil {
			return err
		}
		return handle(c, caller)
	}
}

// Sandbox is one that a request may use.
type Sandbox struct {
	Caller *backend.Caller
	// Session is as it was when the request arrived.
	Session *protocol.Session
}

// ErrNotRunning is what the SDKs take for a sandbox that has ended or is paused.
var ErrNotRunning = wire.Errorf(http.StatusBadGateway, "the sandbox was not found: it has ended, or is paused")

// Sandboxed serves those who have a sandbox's access token or, for its files, a URL signed with that.
// A sandbox that has ended, or is paused and does not resume by itself, is [ErrNotRunning].
func (g *Gate) Sandboxed(handle func(echo.Context, Sandbox) error) echo.HandlerFunc {
	return func(c echo.Context) error {
		sandbox, err := g.admit(c)
		if wire.IsGone(err) {
			return ErrNotRunning
		}
		if err != nil {
			return err
		}
		if options, ok := OptionsOf(sandbox.Session); !ok || !options.Usable(sandbox.Session) {
			return ErrNotRunning
		}
		return handle(c, sandbox)
	}
}

func (g *Gate) admit(c echo.Context) (sandbox Sandbox, err error) {
	r := c.Request()
	token := r.Header.Get(tokenHeader)
	if token == "" && isSigned(c) {
		if token, err = g.tokenOfSignature(r); err != nil {
			return sandbox, err
		}
	}
	if token == "" {
		return sandbox, protocol.ErrTokenMissing.Errorf("send the sandbox's access token as %s", tokenHeader)
	}
	if sandbox.Caller, err = g.routes.AdmitToken(c, token); err != nil {
		return sandbox, err
	}
	session := sandbox.Caller.Identity.Session
	named, ok := ParseID(r.Header.Get(IDHeader))
	if session == "" || ok && named.Session != session {
		return sandbox, protocol.ErrTokenInvalid.Errorf("%s is not this sandbox's", tokenHeader)
	}
	frontend.NoteSession(c, session)
	sandbox.Session, err = sandbox.Caller.Session(r.Context(), session)
	return sandbox, err
}

// Token returns the access token of a sandbox that the caller owns.
func (g *Gate) Token(ctx context.Context, caller *backend.Caller, session string) (string, error) {
	grant, err := caller.Grant(ctx, protocol.OpMintToken, session, 0)
	if err != nil {
		return "", err
	}
	by := caller.Identity
	of := cluster.AwakeSession{Tenant: by.Tenant, ID: session, Owner: by.Owner, Mint: grant.Mint}
	return signToken(g.key(), of, time.Now())
}

// signToken returns the same token throughout a period.
func signToken(key []byte, of cluster.AwakeSession, at time.Time) (string, error) {
	issued := at.Truncate(tokenPeriod)
	return auth.SignFor(key, attacher(of), issued, issued.Add(2*tokenPeriod))
}

func attacher(of cluster.AwakeSession) cluster.Principal {
	return cluster.Principal{
		Tenant: of.Tenant, Owner: of.Owner, Session: of.ID, Mint: of.Mint,
		Scopes: []protocol.Scope{protocol.ScopeAttach},
	}
}
