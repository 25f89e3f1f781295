package hosts

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/gateway/internal/placement"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
	"github.com/berth-sh/berth/protocol/portconn"
	"github.com/berth-sh/berth/protocol/text"
)

// Request is a call of one operation.
type Request struct {
	Op *protocol.Operation
	// IDs fill in the operation's path.
	IDs    []string
	Query  url.Values
	Header http.Header
	Body   []byte
	// Upload, unless nil, is streamed in place of Body, once a host has agreed
	// to take it. It has UploadLength bytes, or any number if that is -1.
	Upload       io.Reader
	UploadLength int64
}

// Session returns the session that the request names, if it names one.
func (r Request) Session() string {
	if r.Op.Access == protocol.AccessNone {
		return ""
	}
	return r.IDs[0]
}

// want returns what a create or a build asks of its host. The host judges whether that is well formed.
func (r Request) want() placement.Want {
	switch r.Op {
	case protocol.OpCreateSession:
		var asked struct {
			Isolation protocol.Isolation `json:"isolation"`
		}
		_ = json.Unmarshal(text.Decode(r.Body), &asked)
		return placement.Want{New: true, Isolation: asked.Isolation}
	case protocol.OpBuildTemplate, protocol.OpRebuildTemplate, protocol.OpStartBuild:
		return placement.Want{New: true, Isolation: protocol.Isolation(r.Query.Get("isolation"))}
	}
	return placement.Want{}
}

// Do returns the response of whichever host has the session if it is a success, and otherwise its problem.
func (c Caller) Do(ctx context.Context, session string, r Request) (response *http.Response, err error) {
	if _, err := r.Op.Path(r.IDs...); err != nil { // before the directory is asked about them
		return nil, err
	}
	err = c.route(ctx, session, r.want(), func(host directory.Host) (err error) {
		response, err = c.send(ctx, host, r)
		return err
	})
	return response, err
}

// Fetch decodes the JSON that [Caller.Do] returns.
func (c Caller) Fetch(ctx context.Context, session string, r Request, into any) error {
	response, err := c.Do(ctx, session, r)
	if err != nil {
		return err
	}
	return Decode(response, into)
}

// Decode reads a response's JSON to its end, so that its connection can be used again, and closes it.
func Decode(response *http.Response, into any) error {
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, into)
}

// Tell sends a request to one host, once.
func (c Caller) Tell(ctx context.Context, host directory.Host, r Request) error {
	response, err := c.send(ctx, host, r)
	if errors.Is(err, errUnanswered) {
		return fmt.Errorf("%w: %w", protocol.ErrUnavailable.Errorf("vmhost %s did not answer", host.Name), err)
	}
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// Ask decodes the answer of one host, which is asked once.
func (c Caller) Ask(ctx context.Context, host directory.Host, r Request, into any) error {
	response, err := c.send(ctx, host, r)
	if err != nil {
		return err
	}
	return Decode(response, into)
}

func (c Caller) send(ctx context.Context, host directory.Host, r Request) (*http.Response, error) {
	path, err := r.Op.Path(r.IDs...)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, r.Op.Method, host.URL+path, bytes.NewReader(r.Body))
	if err != nil {
		return nil, err
	}
	request.URL.RawQuery = r.Query.Encode()
	maps.Copy(request.Header, r.Header)
	if r.Op.Retry { // with a key, routing the request again makes nothing twice
		request.Header.Set("Idempotency-Key", cmp.Or(r.Header.Get("Idempotency-Key"), c.RequestID))
	}
	if r.Upload != nil && r.UploadLength != 0 {
		request.Body, request.GetBody, request.ContentLength = io.NopCloser(r.Upload), nil, r.UploadLength
		request.Header.Set("Expect", "100-continue")
	}
	listed, cancel := c.whileListed(ctx, host.ID)
	response, err := c.roundTrip(ctx, host, r.Op.Retry, request.WithContext(listed))
	if err != nil {
		cancel()
		return nil, err
	}
	response.Body = responseBody{response.Body, cancel}
	return response, nil
}

// roundTrip signs a request and sends it, and turns a refusal into an error. ctx is the caller's own.
func (c Caller) roundTrip(ctx context.Context, to directory.Host, retry bool, r *http.Request) (*http.Response, error) {
	ticket, err := cluster.Ticket(c.key, c.Principal, r.Method, r.URL.Path)
	if err != nil {
		return nil, err
	}
	r.Header.Set("Authorization", ticket)
	r.Header.Set(cluster.RequestIDHeader, c.RequestID)
	r.Header.Set(cluster.PreviewOriginHeader, string(c.PreviewOrigin))
	if c.Trace != "" {
		r.Header.Set(telemetry.ParentHeader, c.Trace)
	}
	response, err := c.transport.RoundTrip(r)
	if err != nil {
		return nil, c.unanswered(ctx, to, err, retry)
	}
	if response.StatusCode < http.StatusBadRequest {
		return response, nil
	}
	defer response.Body.Close()
	return nil, c.refusal(to, response)
}

func (c Caller) unanswered(ctx context.Context, host directory.Host, err error, retry bool) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if distrusted(err) {
		c.log.Error("cannot talk to a vmhost: both need the same cluster key file and, if either sets cluster_tls, "+
			"certificates that the other's ca_file vouches for", "host", host.Name, "error", err)
		return errDistrust
	}
	c.log.Debug("a vmhost did not answer", "host", host.Name, "error", err)
	if failure, ok := errors.AsType[*net.OpError](err); retry || ok && failure.Op == "dial" {
		return fmt.Errorf("%w: %s: %w", errUnanswered, host.Name, err)
	}
	return fmt.Errorf("%w: %w", errInterrupted, err)
}

func (c Caller) refusal(host directory.Host, response *http.Response) error {
	switch response.StatusCode {
	case http.StatusRequestHeaderFieldsTooLarge:
		return protocol.ErrTooLarge.Errorf("the request's query is too long")
	case http.StatusMisdirectedRequest:
		return cluster.ErrMoved
	case cluster.StatusRefusedTicket:
		c.log.Error("a vmhost refused this gateway: both need the same cluster key file, "+
			"and clocks within a minute of each other", "host", host.Name)
		return errDistrust
	}
	var problem protocol.Problem
	err := json.NewDecoder(io.LimitReader(response.Body, protocol.MaxBodyBytes)).Decode(&problem)
	if err != nil || problem.Code == "" {
		return fmt.Errorf("vmhost %s answered %s", host.Name, response.Status)
	}
	return &problem
}

type responseBody struct {
	io.ReadCloser
	cancel context.CancelFunc
}

// Read fails with a problem, since the connection's own error would show a caller the cluster's addresses.
func (b responseBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		return n, errInterrupted
	}
	return n, err
}

func (b responseBody) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}

// Dial opens a socket to whichever host has the session.
func (c Caller) Dial(ctx context.Context, session string) (conn *websocket.Conn, err error) {
	err = c.route(ctx, session, placement.Want{}, func(host directory.Host) (err error) {
		listed, cancel := c.whileListed(ctx, host.ID)
		defer cancel()
		conn, err = c.dial(ctx, listed, host, Request{Op: protocol.OpOpenSocket, IDs: []string{session}})
		return err
	})
	if err == nil {
		conn.SetReadLimit(protocol.MaxServerFrame)
	}
	return conn, err
}

// DialPort connects to a port of the caller's session, and wakes it for that.
// ctx bounds only the connecting. The connection ends if its host leaves the directory.
func (c Caller) DialPort(
	ctx context.Context, session string, port int, use cluster.PortUse,
) (conn *portconn.Conn, err error) {
	r := Request{Op: protocol.OpOpenPort, IDs: []string{session, strconv.Itoa(port)}}
	r.Query = url.Values{cluster.PortUseParameter: {string(use)}}
	err = c.route(ctx, session, placement.Want{}, func(host directory.Host) error {
		listed, cancel := c.whileListed(context.WithoutCancel(ctx), host.ID)
		defer context.AfterFunc(ctx, cancel)()
		socket, err := c.dial(ctx, listed, host, r)
		if err != nil {
			cancel()
			return err
		}
		conn = portconn.New(socket, 0)
		context.AfterFunc(conn.Context(), cancel)
		context.AfterFunc(listed, func() {
			if conn.Context().Err() == nil {
				conn.End(protocol.ErrInterrupted.Errorf("the session's host was lost"))
			}
		})
		return nil
	})
	return conn, err
}

// dial makes a handshake that lasts no longer than listed. It reads a refusal itself, since the library keeps
// only the start of one.
func (c Caller) dial(ctx, listed context.Context, host directory.Host, r Request) (*websocket.Conn, error) {
	path, err := r.Op.Path(r.IDs...)
	if err != nil {
		return nil, err
	}
	transport := roundTripper(func(request *http.Request) (*http.Response, error) {
		return c.roundTrip(ctx, host, r.Op.Retry, request.Clone(request.Context()))
	})
	options := &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}}
	if len(r.Query) > 0 {
		path += "?" + r.Query.Encode()
	}
	conn, _, err := websocket.Dial(listed, host.URL+path, options)
	return conn, err
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
