package backend

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/berth-sh/berth/gateway/internal/auth"
	"github.com/berth-sh/berth/gateway/internal/hosts"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
)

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
func mayRetry(r Request, problem *protocol.Problem) bool {
	safe := r.Op.Retry || r.Op.Body == protocol.BodyUpload && r.Upload == nil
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
