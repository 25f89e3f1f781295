package client

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"strconv"

	"github.com/berth-sh/berth/protocol"
)

// CreateSession returns a new session once a command can run in it. Retries
// share an idempotency key, so one call makes at most one session.
func (c *Client) CreateSession(ctx context.Context, r protocol.CreateRequest) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, request{method: http.MethodPost, body: r, idempotencyKey: randomName(""), queued: r.Queue > 0})
}

// Session returns a session without waking it.
func (c *Client) Session(ctx context.Context, id string) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, request{method: http.MethodGet, path: []string{id}})
}

// ListOptions selects sessions. Every field is optional.
type ListOptions struct {
	State    protocol.State
	Metadata map[string]string // all must match
	Limit    int               // the size of a page
	Cursor   string            // the NextCursor of an earlier page
}

// ListSessions returns one page of sessions, newest first.
func (c *Client) ListSessions(ctx context.Context, o ListOptions) (*protocol.SessionList, error) {
	query := url.Values{}
	if o.State != "" {
		query.Set("state", string(o.State))
	}
	if o.Limit != 0 {
		query.Set("limit", strconv.Itoa(o.Limit))
	}
	if o.Cursor != "" {
		query.Set("cursor", o.Cursor)
	}
	for key, value := range o.Metadata {
		query.Set("metadata."+key, value)
	}
	return fetch[protocol.SessionList](ctx, c, request{method: http.MethodGet, query: query})
}

// Sessions yields the sessions of every page, newest first. An error is the last thing yielded.
func (c *Client) Sessions(ctx context.Context, options ListOptions) iter.Seq2[*protocol.Session, error] {
	return func(yield func(*protocol.Session, error) bool) {
		for o := options; ; {
			page, err := c.ListSessions(ctx, o)
			if err != nil {
				yield(nil, err)
				return
			}
			for i := range page.Sessions {
				if !yield(&page.Sessions[i], nil) {
					return
				}
			}
			if o.Cursor = page.NextCursor; o.Cursor == "" {
				return
			}
		}
	}
}

// UpdateSession changes a session's timeouts, metadata, network or secrets, without waking it.
func (c *Client) UpdateSession(ctx context.Context, id string, r protocol.UpdateRequest) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, request{method: http.MethodPatch, path: []string{id}, body: r})
}

// DeleteSession ends a session for good. Deleting it again is no error.
func (c *Client) DeleteSession(ctx context.Context, id string) error {
	return c.send(ctx, request{method: http.MethodDelete, path: []string{id}})
}

// PauseSession returns once the session is stored.
func (c *Client) PauseSession(ctx context.Context, id string) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, request{method: http.MethodPost, path: []string{id, "pause"}})
}

// ResumeSession wakes a session, or restores a crashed one from its last stored state.
func (c *Client) ResumeSession(ctx context.Context, id string) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, request{method: http.MethodPost, path: []string{id, "resume"}})
}

// Usage returns what a session has used, without waking it.
func (c *Client) Usage(ctx context.Context, id string) (*protocol.Usage, error) {
	return fetch[protocol.Usage](ctx, c, request{method: http.MethodGet, path: []string{id, "usage"}})
}

// MintToken returns an attach or watch token for one session.
func (c *Client) MintToken(ctx context.Context, id string, r protocol.TokenRequest) (*protocol.Token, error) {
	return fetch[protocol.Token](ctx, c, request{method: http.MethodPost, path: []string{id, "tokens"}, body: r})
}

// RevokeTokens revokes every token minted for the session so far.
func (c *Client) RevokeTokens(ctx context.Context, id string) error {
	return c.send(ctx, request{method: http.MethodDelete, path: []string{id, "tokens"}})
}
