// Package httpapi is the front end for the HTTP API. It passes each operation of [protocol.Operations] to the
// back end as it came, and streams the answer back, so a new operation needs nothing here.
package httpapi

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// Register adds the operations that are neither sockets nor another front end's.
// A wait gets a newline at each heartbeat.
func Register(r *frontend.Router, heartbeat time.Duration) {
	for _, op := range protocol.Operations {
		switch {
		case op.Needs == protocol.Needs{}, op.Body == protocol.BodySocket, op == protocol.OpCreatePreview:
		case op == protocol.OpMintToken:
			r.Handle(op, mintToken)
		case op == protocol.OpListHosts:
			r.Handle(op, listHosts)
		case op == protocol.OpDrainHost:
			r.Handle(op, drainHost)
		case op == protocol.OpStartProcess, op == protocol.OpGetProcess:
			r.Handle(op, route{op, r.Backend, heartbeat}.forwardOrWait)
		case op == protocol.OpRunCode, op == protocol.OpGetCell:
			r.Handle(op, route{op, r.Backend, heartbeat}.answerCell)
		case op.Body == protocol.BodyUpload:
			r.Handle(op, route{op, r.Backend, heartbeat}.upload)
		case !op.GatewayOnly:
			r.Handle(op, route{op, r.Backend, heartbeat}.forward)
		}
	}
}

// route serves one operation that a vmhost answers.
type route struct {
	op        *protocol.Operation
	backend   *backend.Backend
	heartbeat time.Duration
}

func mintToken(c echo.Context, caller *backend.Caller) error {
	var body protocol.TokenRequest
	if err := frontend.ReadJSON(c, &body); err != nil {
		return err
	}
	token, err := caller.MintToken(c.Request().Context(), c.Param("id"), body)
	return frontend.Answer(c, http.StatusCreated, token, err)
}

func listHosts(c echo.Context, caller *backend.Caller) error {
	list, err := caller.ListHosts(c.Request().Context())
	return frontend.Answer(c, http.StatusOK, list, err)
}

func drainHost(c echo.Context, caller *backend.Caller) error {
	host, err := caller.DrainHost(c.Request().Context(), c.Param("name"))
	return frontend.Answer(c, http.StatusAccepted, host, err)
}

// requestHeaders are the only ones that pass from a caller to a host.
var requestHeaders = []string{"Idempotency-Key", "Range", "Last-Event-ID", "If-Match", "If-None-Match"}

// forward hands a request to a host, and streams its answer back.
func (r route) forward(c echo.Context, caller *backend.Caller) (err error) {
	request := r.request(c)
	request.Body, err = frontend.ReadBody(c)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(c.Request().Context())
	defer cancel()
	// This stream never ends by itself, and its reader can resume at another gateway.
	if r.op == protocol.OpFollowAudit {
		hold, err := r.backend.Hold(ctx)
		if err != nil {
			return err
		}
		defer hold.Release()
		ctx = hold
	}
	response, err := caller.Forward(ctx, request)
	if err != nil {
		return err
	}
	if request.Query.Has("follow") || r.op.Body == protocol.BodyEvents {
		defer time.AfterFunc(time.Until(caller.Identity.ExpiresAt), cancel).Stop()
	}
	copyResponse(c.Response(), response)
	return nil
}

// request returns all of the request but its body.
func (r route) request(c echo.Context) backend.Request {
	request := backend.Request{Op: r.op, IDs: c.ParamValues(), Query: c.QueryParams(), Header: http.Header{}}
	copyHeaders(request.Header, c.Request().Header, requestHeaders)
	return request
}

func copyHeaders(to, from http.Header, names []string) {
	for _, name := range names {
		if values := from.Values(name); values != nil { // even an empty one: a condition must not get lost
			to[http.CanonicalHeaderKey(name)] = values
		}
	}
}

// copyResponse sends a response on as it comes, and closes it. One that the host breaks off is broken off here too.
func copyResponse(w *echo.Response, response *http.Response) {
	defer response.Body.Close()
	copyHeaders(w.Header(), response.Header, frontend.PassedHeaders)
	w.Header().Set("Cache-Control", "no-store")
	// What a guest wrote must never run as a page of this origin.
	w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'")
	streaming := response.ContentLength < 0
	if streaming {
		w.Header().Set("X-Accel-Buffering", "no")
	}
	w.WriteHeader(response.StatusCode)
	if streaming {
		w.Flush()
	}
	if _, err := io.Copy(frontend.NewDownload(w, streaming), response.Body); err != nil {
		frontend.BreakOff(w)
	}
}

// forwardOrWait answers a request that has wait=true with the result of its process.
func (r route) forwardOrWait(c echo.Context, caller *backend.Caller) error {
	wait, most, err := cluster.ReadWait(c.QueryParams())
	if err != nil {
		return err
	}
	if !wait {
		return r.forward(c, caller)
	}
	// First the start, or a look at the process, so that a refusal has its own status.
	request := r.request(c)
	request.Query.Del("wait")
	request.Body, err = frontend.ReadBody(c)
	if err != nil {
		return err
	}
	ctx := c.Request().Context()
	var process protocol.Process
	if err := caller.Fetch(ctx, request, &process); err != nil {
		return err
	}
	w := c.Response()
	body := func(flushes bool) io.Writer {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Accel-Buffering", "no")
		return frontend.NewDownload(w, flushes)
	}
	// Newlines keep proxies from taking the connection for dead. A caller who has gone ends ctx.
	stop := cluster.Heartbeat(r.heartbeat, func() { _, _ = io.WriteString(body(true), "\n") })
	result, err := caller.Result(ctx, request.Session(), &process, most)
	stop()
	if err == nil {
		_, err = body(false).Write(append(result, '\n'))
		return err
	}
	if w.Committed { // a newline has fixed the status, so a failure can only break the connection
		panic(http.ErrAbortHandler)
	}
	return err
}
