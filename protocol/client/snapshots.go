package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/berth-sh/berth/protocol"
)

// Fork returns a new session that starts from this one as it is now, processes and all.
func (c *Client) Fork(ctx context.Context, id string, r protocol.ForkRequest) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, request{method: http.MethodPost, path: []string{id, "fork"}, body: r, idempotencyKey: randomName("")})
}

// Forks returns r.Count forks of one instant.
func (c *Client) Forks(ctx context.Context, id string, r protocol.ForkRequest) ([]protocol.Session, error) {
	list, err := fetch[protocol.SessionList](ctx, c, request{method: http.MethodPost, path: []string{id, "forks"}, body: r, idempotencyKey: randomName("")})
	if err != nil {
		return nil, err
	}
	return list.Sessions, nil
}

// CreateSnapshot keeps a session as it is now under a name, or a random one if that is empty.
func (c *Client) CreateSnapshot(ctx context.Context, id, name string) (*protocol.Snapshot, error) {
	return fetch[protocol.Snapshot](ctx, c, request{
		method: http.MethodPost, path: []string{id, "snapshots"}, body: protocol.SnapshotRequest{Name: name}, idempotencyKey: randomName(""),
	})
}

// Snapshot returns a named snapshot.
func (c *Client) Snapshot(ctx context.Context, name string) (*protocol.Snapshot, error) {
	return fetch[protocol.Snapshot](ctx, c, request{method: http.MethodGet, collection: "snapshots", path: []string{name}})
}

// Snapshots returns every snapshot, or only those of the session unless that is empty.
func (c *Client) Snapshots(ctx context.Context, session string) ([]protocol.Snapshot, error) {
	all, query := []protocol.Snapshot{}, url.Values{}
	if session != "" {
		query.Set("session", session)
	}
	for {
		page, err := fetch[protocol.SnapshotList](ctx, c, request{method: http.MethodGet, collection: "snapshots", query: query})
		if err != nil {
			return nil, err
		}
		if all = append(all, page.Snapshots...); page.NextCursor == "" {
			return all, nil
		}
		query.Set("cursor", page.NextCursor)
	}
}

// DeleteSnapshot removes a snapshot. Sessions that were started from it go on.
func (c *Client) DeleteSnapshot(ctx context.Context, name string) error {
	return c.send(ctx, request{method: http.MethodDelete, collection: "snapshots", path: []string{name}, once: true})
}

// Rollback takes a session back to one of its snapshots, in a new generation. What it did since is gone.
func (c *Client) Rollback(ctx context.Context, id, snapshot string) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, request{method: http.MethodPost, path: []string{id, "rollback"}, body: protocol.RollbackRequest{Snapshot: snapshot}, once: true})
}

// Rescue boots the disk of a session whose memory no host can load. Its files come back, and its processes do not.
func (c *Client) Rescue(ctx context.Context, id string) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, request{method: http.MethodPost, path: []string{id, "rescue"}, once: true})
}
