package httpapi

import (
	"encoding/json"
	"io"
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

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
		return deadlineWriter{w, flushes}
	}
	// Newlines keep proxies from taking the connection for dead. A caller who has gone ends ctx.
	stop := cluster.Heartbeat(r.heartbeat, func() { _, _ = io.WriteString(body(true), "\n") })
	result, err := caller.Result(ctx, request.Session(), &process, most)
	stop()
	if err == nil {
		return json.NewEncoder(body(false)).Encode(result)
	}
	if w.Committed { // a newline has fixed the status, so a failure can only break the connection
		panic(http.ErrAbortHandler)
	}
	return err
}
