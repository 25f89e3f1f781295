package client

import (
	"context"

	"github.com/berth-sh/berth/protocol"
)

// Fork returns a new session that starts from this one as it is now, processes and all.
func (c *Client) Fork(ctx context.Context, id string, r protocol.ForkRequest) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, newRequest(protocol.OpForkSession, id).with(r).idempotent())
}

// Forks returns r.Count forks of one instant.
func (c *Client) Forks(ctx context.Context, id string, r protocol.ForkRequest) ([]protocol.Session, error) {
	open := func(p *protocol.SessionList) ([]protocol.Session, string) { return p.Sessions, "" }
	return collect(pages(ctx, c, newRequest(protocol.OpForkSessions, id).with(r).idempotent(), open))
}

// CreateSnapshot keeps a session as it is now under a name, or a random one if that is empty.
func (c *Client) CreateSnapshot(ctx context.Context, id, name string) (*protocol.Snapshot, error) {
	r := newRequest(protocol.OpCreateSnapshot, id).with(protocol.SnapshotRequest{Name: name})
	return fetch[protocol.Snapshot](ctx, c, r.idempotent())
}

// Snapshot returns a named snapshot.
func (c *Client) Snapshot(ctx context.Context, name string) (*protocol.Snapshot, error) {
	return fetch[protocol.Snapshot](ctx, c, newRequest(protocol.OpGetSnapshot, name))
}

// Snapshots returns every snapshot, or only those of the session unless that is empty.
func (c *Client) Snapshots(ctx context.Context, session string) ([]protocol.Snapshot, error) {
	r := newRequest(protocol.OpListSnapshots)
	setQuery(r, "session", session)
	open := func(p *protocol.SnapshotList) ([]protocol.Snapshot, string) { return p.Snapshots, p.NextCursor }
	return collect(pages(ctx, c, r, open))
}

// DeleteSnapshot removes a snapshot. Sessions that were started from it go on.
func (c *Client) DeleteSnapshot(ctx context.Context, name string) error {
	return c.send(ctx, newRequest(protocol.OpDeleteSnapshot, name))
}

// Rollback takes a session back to one of its snapshots, in a new generation. What it did since is gone.
func (c *Client) Rollback(ctx context.Context, id, snapshot string) (*protocol.Session, error) {
	r := newRequest(protocol.OpRollbackSession, id).with(protocol.RollbackRequest{Snapshot: snapshot})
	return fetch[protocol.Session](ctx, c, r)
}

// Rescue boots the disk of a session whose memory no host can load. Its files come back, and its processes do not.
func (c *Client) Rescue(ctx context.Context, id string) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, newRequest(protocol.OpRescueSession, id))
}
