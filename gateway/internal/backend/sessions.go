package backend

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// CreateSession returns a new session once a command can run in it.
func (c *Caller) CreateSession(ctx context.Context, r protocol.CreateRequest) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, Request{Op: protocol.OpCreateSession}, r)
}

// ListSessions returns the first page of sessions, newest first.
func (c *Caller) ListSessions(ctx context.Context, limit int) (*protocol.SessionList, error) {
	query := url.Values{"limit": {strconv.Itoa(limit)}}
	return fetch[protocol.SessionList](ctx, c, Request{Op: protocol.OpListSessions, Query: query}, nil)
}

func (c *Caller) Fork(ctx context.Context, session string, r protocol.ForkRequest) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, Request{Op: protocol.OpForkSession, IDs: []string{session}}, r)
}

// DeleteSession ends a session for good.
func (c *Caller) DeleteSession(ctx context.Context, session string) error {
	r := Request{Op: protocol.OpDeleteSession, IDs: []string{session}}
	return c.call(ctx, r, func(response *http.Response) error { return response.Body.Close() })
}

// Grant is what a token or a link for one session is signed with.
type Grant struct {
	cluster.Grant
	TTL time.Duration
}

// Grant has a session's host agree that the caller may hand out access, by op, for ttl or else an hour.
func (c *Caller) Grant(ctx context.Context, op *protocol.Operation, id string, ttl protocol.Duration) (Grant, error) {
	const longest = 7 * 24 * time.Hour
	grant := Grant{TTL: cmp.Or(ttl.Std(), time.Hour)}
	if grant.TTL < time.Second {
		return grant, protocol.ErrInvalidRequest.Errorf("ttl must be at least 1s, not %s", grant.TTL)
	}
	if grant.TTL > longest {
		return grant, protocol.ErrLimitExceeded.Errorf("ttl may be at most %s", longest)
	}
	err := c.Fetch(ctx, Request{Op: op, IDs: []string{id}}, &grant.Grant)
	return grant, err
}

// MintToken signs a token for one session that the caller owns.
func (c *Caller) MintToken(ctx context.Context, session string, r protocol.TokenRequest) (*protocol.Token, error) {
	scope := cmp.Or(r.Scope, protocol.ScopeAttach)
	if scope != protocol.ScopeAttach && scope != protocol.ScopeWatch {
		return nil, protocol.ErrInvalidRequest.Errorf("scope must be attach or watch, not %.40q", scope)
	}
	grant, err := c.Grant(ctx, protocol.OpMintToken, session, r.TTL)
	if err != nil {
		return nil, err
	}
	token, expires, err := auth.Sign(c.backend.TokenKey, cluster.Principal{
		Tenant: c.Identity.Tenant, Owner: c.Identity.Owner,
		Scopes: []protocol.Scope{scope}, Session: session, Mint: grant.Mint,
	}, grant.TTL)
	return &protocol.Token{Token: token, Scope: scope, Session: session, ExpiresAt: expires}, err
}
