package client

import (
	"context"
	"iter"

	"github.com/berth-sh/berth/protocol"
)

// CreateSession returns a new session once a command can run in it. Retries
// share an idempotency key, so one call makes at most one session.
func (c *Client) CreateSession(ctx context.Context, r protocol.CreateRequest) (*protocol.Session, error) {
	create := newRequest(protocol.OpCreateSession).with(r).idempotent()
	create.queued = r.Queue > 0
	return fetch[protocol.Session](ctx, c, create)
}

// Session returns a session without waking it.
func (c *Client) Session(ctx context.Context, id string) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, newRequest(protocol.OpGetSession, id))
}

// ListOptions selects sessions. Every field is optional.
type ListOptions struct {
	State    protocol.State
	Metadata map[string]string // all must match
	Limit    int               // the size of a page
	Cursor   string            // the NextCursor of an earlier page
}

func (o ListOptions) request() request {
	r := newRequest(protocol.OpListSessions)
	setQuery(r, "state", o.State)
	setQuery(r, "limit", o.Limit)
	setQuery(r, "cursor", o.Cursor)
	for key, value := range o.Metadata {
		r.query.Set("metadata."+key, value)
	}
	return r
}

// ListSessions returns one page of sessions, newest first.
func (c *Client) ListSessions(ctx context.Context, o ListOptions) (*protocol.SessionList, error) {
	return fetch[protocol.SessionList](ctx, c, o.request())
}

// Sessions yields the sessions of every page, newest first. An error is the last thing yielded.
func (c *Client) Sessions(ctx context.Context, o ListOptions) iter.Seq2[*protocol.Session, error] {
	open := func(p *protocol.SessionList) ([]protocol.Session, string) { return p.Sessions, p.NextCursor }
	return pages(ctx, c, o.request(), open)
}

// UpdateSession changes a session's timeouts, metadata, network or secrets, without waking it.
func (c *Client) UpdateSession(ctx context.Context, id string, r protocol.UpdateRequest) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, newRequest(protocol.OpUpdateSession, id).with(r))
}

// DeleteSession ends a session for good. Deleting it again is no error.
func (c *Client) DeleteSession(ctx context.Context, id string) error {
	return c.send(ctx, newRequest(protocol.OpDeleteSession, id))
}

// PauseSession returns once the session is stored.
func (c *Client) PauseSession(ctx context.Context, id string) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, newRequest(protocol.OpPauseSession, id))
}

// ResumeSession wakes a session, or restores a crashed one from its last stored state.
func (c *Client) ResumeSession(ctx context.Context, id string) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, newRequest(protocol.OpResumeSession, id))
}

// Usage returns what a session has used, without waking it.
func (c *Client) Usage(ctx context.Context, id string) (*protocol.Usage, error) {
	return fetch[protocol.Usage](ctx, c, newRequest(protocol.OpGetUsage, id))
}

// MintToken returns an attach or watch token for one session.
func (c *Client) MintToken(ctx context.Context, id string, r protocol.TokenRequest) (*protocol.Token, error) {
	return fetch[protocol.Token](ctx, c, newRequest(protocol.OpMintToken, id).with(r))
}

// RevokeTokens revokes every token minted for the session so far.
func (c *Client) RevokeTokens(ctx context.Context, id string) error {
	return c.send(ctx, newRequest(protocol.OpRevokeTokens, id))
}
