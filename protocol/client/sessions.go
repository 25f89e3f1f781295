package client

import (
	"context"
	"iter"
	"strconv"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/portconn"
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

// UpdateSession changes a session's settings, network or secrets, without waking it.
func (c *Client) UpdateSession(ctx context.Context, id string, r protocol.UpdateRequest) (*protocol.Session, error) {
	update := newRequest(protocol.OpUpdateSession, id).with(r)
	update.once = r.Restart
	return fetch[protocol.Session](ctx, c, update)
}

// DeleteSession ends a session for good. Deleting it again is no error.
func (c *Client) DeleteSession(ctx context.Context, id string) error {
	return c.send(ctx, newRequest(protocol.OpDeleteSession, id))
}

// PauseSession returns once the session is stored.
func (c *Client) PauseSession(ctx context.Context, id string) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, newRequest(protocol.OpPauseSession, id))
}

// ResumeSession wakes a session, or brings a crashed one back with its newest files, in a new generation.
// Its processes come back too only if those files are its last checkpoint's.
func (c *Client) ResumeSession(ctx context.Context, id string) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, newRequest(protocol.OpResumeSession, id))
}

// ResumeSessionFrom is [Client.ResumeSession] with a choice of what a crashed session goes on from.
// After [protocol.FromCheckpoint], any newer files are in the snapshot that the session's KeptSnapshot names.
func (c *Client) ResumeSessionFrom(
	ctx context.Context, id string, from protocol.ResumeFrom,
) (*protocol.Session, error) {
	r := newRequest(protocol.OpResumeSession, id).with(protocol.ResumeRequest{From: from})
	return fetch[protocol.Session](ctx, c, r)
}

// RestartSession boots the files of a running, paused or crashed session afresh, in a new generation.
// Its processes end. The call is never tried again, since that could restart the session twice.
func (c *Client) RestartSession(ctx context.Context, id string) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, newRequest(protocol.OpRestartSession, id))
}

// Ports returns those on which the guest listens, without waking it.
func (c *Client) Ports(ctx context.Context, id string) ([]int, error) {
	list, err := fetch[protocol.PortList](ctx, c, newRequest(protocol.OpListPorts, id))
	if err != nil {
		return nil, err
	}
	return list.Ports, nil
}

// WaitForPort returns once something in the guest listens on the port, or [protocol.ErrPortClosed] after the timeout.
// Zero is [protocol.DefaultPortWait].
func (c *Client) WaitForPort(ctx context.Context, id string, port int, timeout time.Duration) error {
	r := newRequest(protocol.OpListPorts, id)
	r.query.Set("wait", strconv.Itoa(port))
	setQuery(r, "timeout", timeout)
	return c.send(ctx, r)
}

// Usage returns what a session has used, without waking it.
func (c *Client) Usage(ctx context.Context, id string) (*protocol.Usage, error) {
	return fetch[protocol.Usage](ctx, c, newRequest(protocol.OpGetUsage, id))
}

// Metrics returns samples of a session's CPU, memory and disk since it last woke.
func (c *Client) Metrics(ctx context.Context, id string) (*protocol.Metrics, error) {
	return fetch[protocol.Metrics](ctx, c, newRequest(protocol.OpGetMetrics, id))
}

// MintToken returns an attach or watch token for one session.
func (c *Client) MintToken(ctx context.Context, id string, r protocol.TokenRequest) (*protocol.Token, error) {
	return fetch[protocol.Token](ctx, c, newRequest(protocol.OpMintToken, id).with(r))
}

// RevokeTokens revokes every token minted for the session so far.
func (c *Client) RevokeTokens(ctx context.Context, id string) error {
	return c.send(ctx, newRequest(protocol.OpRevokeTokens, id))
}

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

// Rescue is [Client.RestartSession] for a paused or crashed session only. One that runs is refused.
func (c *Client) Rescue(ctx context.Context, id string) (*protocol.Session, error) {
	return fetch[protocol.Session](ctx, c, newRequest(protocol.OpRescueSession, id))
}

// CreatePreview returns a link that serves one port of the session over HTTP. It does not wake the session.
func (c *Client) CreatePreview(ctx context.Context, id string, r protocol.PreviewRequest) (*protocol.Preview, error) {
	return fetch[protocol.Preview](ctx, c, newRequest(protocol.OpCreatePreview, id).with(r))
}

// DialPort wakes the session and connects to a TCP port in it. If nothing
// listens there, the error is [protocol.ErrPortClosed]. ctx bounds only the
// connecting. The connection ends at a pause, and with the token that opened
// it, so a client that has a [TokenSource] takes a new token for each.
func (c *Client) DialPort(ctx context.Context, id string, port int) (conn *portconn.Conn, err error) {
	number := strconv.Itoa(port)
	if _, err := protocol.ParsePort(number); err != nil {
		return nil, err
	}
	if c.source != nil {
		c.setToken("")
	}
	err = c.retry(ctx, maxAttempts, func() error {
		socket, err := c.dial(ctx, newRequest(protocol.OpOpenPort, id, number))
		if err == nil {
			conn = portconn.New(socket, 0)
		}
		return err
	})
	return conn, err
}
