package backend

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/hosts"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
	"github.com/berth-sh/berth/protocol/text"
)

// maxQueued bounds the requests that wait for room on one gateway. Any more are refused at once.
const maxQueued = 1024

// Request is a call of any operation.
type Request = hosts.Request

// Forward returns a host's answer if that is a success, and otherwise its problem. A request that asks to queue
// is offered to the hosts until there is room for it, or its time is up. Those that wait are served in no order.
func (c *Caller) Forward(ctx context.Context, r Request) (*http.Response, error) {
	b := c.backend
	timeout, err := queueTime(r)
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(timeout)
	response, err := c.sender.Do(ctx, r.Session(), r)
	if isBuild(r.Op) && errors.Is(err, protocol.ErrNoCapacity) {
		// No host is free, so any may put it in line. None has read the upload.
		r.Header = withHeader(r.Header, cluster.MayWaitHeader, "true")
		response, err = c.sender.Do(ctx, r.Session(), r)
	}
	if timeout == 0 || !lacksRoom(err) {
		return response, err
	}
	defer b.queued.Add(-1)
	if b.queued.Add(1) > maxQueued {
		return nil, err
	}
	delay := 100 * time.Millisecond
	for lacksRoom(err) && time.Now().Before(deadline) {
		if err := b.sleep(ctx, min(delay/2+rand.N(delay), time.Until(deadline))); err != nil {
			return nil, err
		}
		delay = min(2*delay, time.Second)
		response, err = c.sender.Do(ctx, r.Session(), r)
	}
	return response, err
}

// Fetch decodes the JSON of a host's answer. It does not queue.
func (c *Caller) Fetch(ctx context.Context, r Request, into any) error {
	return c.sender.Fetch(ctx, r.Session(), r, into)
}

// queueTime returns how long a request asks to wait for room: in its query or, for a create, in its body.
func queueTime(r Request) (time.Duration, error) {
	var asked struct {
		Queue protocol.Duration `json:"queue"`
	}
	switch query := r.Query.Get("queue"); {
	case r.Op.Body == protocol.BodyUpload:
	case query != "":
		err := asked.Queue.UnmarshalText([]byte(query))
		if err != nil || asked.Queue.Std() > protocol.MaxQueue {
			return 0, protocol.ErrInvalidRequest.Errorf(
				"queue must be a duration such as 30s, of at most %s", protocol.MaxQueue)
		}
	case r.Op == protocol.OpCreateSession:
		_ = json.Unmarshal(text.Decode(r.Body), &asked) // the host judges the body
	}
	return asked.Queue.Std(), nil
}

func isBuild(op *protocol.Operation) bool {
	return op == protocol.OpBuildTemplate || op == protocol.OpRebuildTemplate || op == protocol.OpStartBuild
}

func withHeader(header http.Header, name, value string) http.Header {
	with := http.Header{}
	maps.Copy(with, header)
	with.Set(name, value)
	return with
}

func lacksRoom(err error) bool { return err != nil && protocol.AsProblem(err).LacksRoom() }

func (b *Backend) sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-b.stopping.Done():
		return ErrShuttingDown
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// maxAttempts bounds the tries of one typed call.
const maxAttempts = 4

// fetch is a typed call whose answer is JSON. Its body, unless nil, is sent as JSON.
func fetch[T any](ctx context.Context, c *Caller, r Request, body any) (result *T, err error) {
	if body != nil {
		r.Body, err = json.Marshal(body)
		if err != nil {
			return nil, err
		}
	}
	err = c.call(ctx, r, func(response *http.Response) error { return hosts.Decode(response, &result) })
	return result, err
}

// open is a typed call whose answer is a stream, which the caller closes.
func (c *Caller) open(ctx context.Context, r Request) (opened *http.Response, err error) {
	err = c.call(ctx, r, func(response *http.Response) error {
		opened = response
		return nil
	})
	return opened, err
}

// call gives a typed call what an SDK would, and what a request of the HTTP API gets: an id of its own, which is
// also its idempotency key; further attempts where they may help; and an error that is fit for the client to see.
func (c *Caller) call(ctx context.Context, r Request, receive func(*http.Response) error) error {
	own := *c
	own.sender.RequestID = cluster.NewRequestID()
	if _, err := r.Op.Path(r.IDs...); err != nil { // so that what is no id stays out of the log
		return c.backend.Explain(err, own.sender.RequestID)
	}
	for attempt := 1; ; attempt++ {
		began := time.Now()
		status, err := own.attempt(ctx, r, receive)
		own.record(ctx, r, status, err, time.Since(began))
		if err == nil {
			return nil
		}
		problem := c.backend.Explain(err, own.sender.RequestID)
		if attempt == maxAttempts || !mayRetry(r, problem) {
			return problem
		}
		backoff := 50 * time.Millisecond << attempt
		delay := max(backoff, time.Duration(problem.RetryAfter)*time.Second) + rand.N(backoff)
		if c.backend.sleep(ctx, delay) != nil {
			return problem
		}
	}
}

func (c *Caller) attempt(ctx context.Context, r Request, receive func(*http.Response) error) (status int, err error) {
	if !time.Now().Before(c.Identity.ExpiresAt) {
		return 0, auth.Expired()
	}
	if r.Op.Body == protocol.BodyUpload && r.Upload == nil {
		r.Upload, r.UploadLength = bytes.NewReader(r.Body), int64(len(r.Body))
	} else if len(r.Body) > protocol.MaxBodyBytes {
		return 0, protocol.ErrTooLarge.Errorf("the request's body may have at most %d bytes", protocol.MaxBodyBytes)
	}
	response, err := c.Forward(ctx, r)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, receive(response)
}

// mayRetry also allows an upload that is held whole: sending it again replaces what the first attempt wrote.
// One with a condition would fail on that.
func mayRetry(r Request, problem *protocol.Problem) bool {
	conditional := r.Header.Get("If-Match") != "" || r.Header.Get("If-None-Match") != ""
	safe := r.Op.Retry || r.Op.Body == protocol.BodyUpload && r.Upload == nil && !conditional
	if problem.LacksRoom() {
		queued, _ := queueTime(r) // Forward has checked it
		return safe && queued == 0
	}
	return safe && problem.CloseCode().Retry()
}

// record counts and logs an attempt under its operation's route.
func (c *Caller) record(ctx context.Context, r Request, status int, err error, took time.Duration) {
	route := Route(r.Op)
	log := c.sender.Log(r.Session())
	if err != nil && ctx.Err() == nil {
		status = protocol.AsProblem(err).Status
		if IsGatewayFailure(err) {
			log.Error("request failed", "route", route, "error", err)
		}
	}
	status = cmp.Or(status, http.StatusOK) // a caller who stops waiting has met no failure
	telemetry.Count("gateway", r.Op.Method, route, status, took)
	log.Log(ctx, c.backend.RequestLevel(c.Identity.Tenant), "request",
		"method", r.Op.Method, "route", route, "status", status, "took", took)
}

// IsGatewayFailure reports whether err is Berth's fault, and has not been logged by a vmhost.
func IsGatewayFailure(err error) bool {
	problem := protocol.AsProblem(err)
	return problem.Status >= http.StatusInternalServerError && problem.RequestID == ""
}

var routeSpelling = strings.NewReplacer("{", ":", "}", "")

// Route returns an operation's pattern as a gateway's logs and metrics spell it, such as /v1/sessions/:id.
func Route(op *protocol.Operation) string { return routeSpelling.Replace(op.Pattern) }
