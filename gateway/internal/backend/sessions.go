package backend

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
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

// StartProcess starts a terminal or a command, and returns at once.
func (c *Caller) StartProcess(ctx context.Context, id string, r protocol.ProcessRequest) (*protocol.Process, error) {
	return fetch[protocol.Process](ctx, c, Request{Op: protocol.OpStartProcess, IDs: []string{id}}, r)
}

func (c *Caller) Process(ctx context.Context, session, id string) (*protocol.Process, error) {
	return fetch[protocol.Process](ctx, c, Request{Op: protocol.OpGetProcess, IDs: []string{session, id}}, nil)
}

// KillProcess ends a process and all its children, and returns its last record.
func (c *Caller) KillProcess(ctx context.Context, session, id string) (*protocol.Process, error) {
	return fetch[protocol.Process](ctx, c, Request{Op: protocol.OpKillProcess, IDs: []string{session, id}}, nil)
}

// Output returns what one stream has from offset at on. The caller closes it.
func (c *Caller) Output(ctx context.Context, session, id string, of protocol.Stream, at int64) (io.ReadCloser, error) {
	query := url.Values{"stream": {string(of)}, "offset": {strconv.FormatInt(at, 10)}}
	response, err := c.open(ctx, Request{Op: protocol.OpReadOutput, IDs: []string{session, id}, Query: query})
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// Wait returns the result of a process once it has ended, with up to most bytes of each stream.
// It waits on whichever host has the process, however often that changes.
func (c *Caller) Wait(ctx context.Context, session, id string, most int) (*protocol.Result, error) {
	process, err := c.Process(ctx, session, id)
	if err != nil {
		return nil, err
	}
	result, err := fetch[protocol.Result](ctx, c, resultRequest(session, process, most), nil)
	if isLost(err) {
		return lostResult(process), nil
	}
	return result, err
}

// Result is [Caller.Wait] as a part of a request that has already found the process. It returns the host's own JSON.
func (c *Caller) Result(ctx context.Context, id string, seen *protocol.Process, most int) (json.RawMessage, error) {
	var result json.RawMessage
	err := c.Fetch(ctx, resultRequest(id, seen, most), &result)
	if isLost(err) {
		return json.Marshal(lostResult(seen))
	}
	return result, err
}

func resultRequest(session string, process *protocol.Process, most int) Request {
	return Request{Op: protocol.OpGetProcess, IDs: []string{session, process.ID}, Query: url.Values{
		"wait": {"true"}, "max_output": {strconv.Itoa(most)}, "generation": {strconv.Itoa(process.Generation)},
	}}
}

func isLost(err error) bool {
	return errors.Is(err, protocol.ErrProcessNotFound) || errors.Is(err, protocol.ErrGenerationChanged)
}

// lostResult makes up the result of a process whose host died before storing it. An ending that was seen still stands.
func lostResult(seen *protocol.Process) *protocol.Result {
	lost := &protocol.Result{
		Process: *seen, Truncated: seen.StdoutBytes+seen.StderrBytes > 0,
		StdoutOmitted: seen.StdoutBytes, StderrOmitted: seen.StderrBytes,
	}
	lost.Partial = true
	if lost.Status == protocol.StatusRunning {
		lost.Status, lost.EndedAt = protocol.StatusLost, time.Now().UTC()
	}
	return lost
}

func fileRequest(op *protocol.Operation, session, path string) Request {
	return Request{Op: op, IDs: []string{session}, Query: url.Values{"path": {path}}}
}

// ReadFile returns a file from offset on, and the size of all of it. A negative offset counts from the end.
// From a positive one it has up to most bytes. The caller closes the stream, and need not read it to its end.
func (c *Caller) ReadFile(ctx context.Context, id, path string, offset, most int64) (io.ReadCloser, int64, error) {
	r := fileRequest(protocol.OpDownloadFile, id, path)
	if offset > 0 {
		r.Header = http.Header{"Range": {fmt.Sprintf("bytes=%d-%d", offset, offset+min(most-1, math.MaxInt64-offset))}}
	} else if offset < 0 {
		r.Header = http.Header{"Range": {fmt.Sprintf("bytes=%d", offset)}}
	}
	response, err := c.open(ctx, r)
	if err != nil {
		return nil, 0, err
	}
	_, whole, _ := strings.Cut(response.Header.Get("Content-Range"), "/")
	size, err := strconv.ParseInt(whole, 10, 64)
	if err != nil { // the answer is not a part
		size = response.ContentLength
	}
	return response.Body, size, nil
}
