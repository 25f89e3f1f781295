package backend

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

func sessionRequest(op *protocol.Operation, id string) Request {
	return Request{Op: op, IDs: []string{id}}
}

// withKey has a repeat of the call that brings the same key, unless that is empty, make nothing twice.
func withKey(r Request, idempotencyKey string) Request {
	r.Header = withHeader(r.Header, "Idempotency-Key", idempotencyKey)
	return r
}

// CreateSessionOnce is [Caller.CreateSession] under an idempotency key.
func (c *Caller) CreateSessionOnce(
	ctx context.Context, r protocol.CreateRequest, key string,
) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, withKey(Request{Op: protocol.OpCreateSession}, key), r)
}

// ForkSessions makes r.Count forks, under an idempotency key.
func (c *Caller) ForkSessions(
	ctx context.Context, id string, r protocol.ForkRequest, key string,
) (*protocol.SessionList, error) {
	return fetch[protocol.SessionList](ctx, c, withKey(sessionRequest(protocol.OpForkSessions, id), key), r)
}

// Session returns a session, even a deleted one, without waking it.
func (c *Caller) Session(ctx context.Context, id string) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, sessionRequest(protocol.OpGetSession, id), nil)
}

// FindSessions returns a page of the sessions that have the metadata, newest first.
func (c *Caller) FindSessions(
	ctx context.Context, metadata map[string]string, cursor string, limit int,
) (*protocol.SessionList, error) {
	query := url.Values{"limit": {strconv.Itoa(limit)}, "cursor": {cursor}}
	for key, value := range metadata {
		query.Set("metadata."+key, value)
	}
	return fetch[protocol.SessionList](ctx, c, Request{Op: protocol.OpListSessions, Query: query}, nil)
}

func (c *Caller) UpdateSession(ctx context.Context, id string, r protocol.UpdateRequest) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, sessionRequest(protocol.OpUpdateSession, id), r)
}

// PauseSession returns once the session is stored.
func (c *Caller) PauseSession(ctx context.Context, id string) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, sessionRequest(protocol.OpPauseSession, id), nil)
}

// ResumeSession returns once the session runs.
func (c *Caller) ResumeSession(ctx context.Context, id string) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, sessionRequest(protocol.OpResumeSession, id), nil)
}

func (c *Caller) Metrics(ctx context.Context, id string) (*protocol.Metrics, error) {
	return fetch[protocol.Metrics](ctx, c, sessionRequest(protocol.OpGetMetrics, id), nil)
}

// DefaultEgress returns what a new session of the caller's may reach unless it asks otherwise.
func (c *Caller) DefaultEgress(ctx context.Context) (*cluster.Egress, error) {
	return fetch[cluster.Egress](ctx, c, Request{Op: cluster.OpGetDefaultEgress}, nil)
}

// TakeSnapshot names the session's present state, under an idempotency key.
func (c *Caller) TakeSnapshot(ctx context.Context, id, name, key string) (*protocol.Snapshot, error) {
	r := withKey(sessionRequest(protocol.OpCreateSnapshot, id), key)
	return fetch[protocol.Snapshot](ctx, c, r, protocol.SnapshotRequest{Name: name})
}

func (c *Caller) Snapshot(ctx context.Context, name string) (*protocol.Snapshot, error) {
	return fetch[protocol.Snapshot](ctx, c, Request{Op: protocol.OpGetSnapshot, IDs: []string{name}}, nil)
}

// ListSnapshots returns a page of the snapshots of one session, or of all if that is empty.
func (c *Caller) ListSnapshots(ctx context.Context, session, cursor string, limit int) (*protocol.SnapshotList, error) {
	query := url.Values{"session": {session}, "cursor": {cursor}, "limit": {strconv.Itoa(limit)}}
	return fetch[protocol.SnapshotList](ctx, c, Request{Op: protocol.OpListSnapshots, Query: query}, nil)
}

func (c *Caller) DeleteSnapshot(ctx context.Context, name string) error {
	r := Request{Op: protocol.OpDeleteSnapshot, IDs: []string{name}}
	return c.call(ctx, r, func(response *http.Response) error { return response.Body.Close() })
}
