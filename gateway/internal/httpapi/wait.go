package httpapi

import (
	"encoding/json"
	"io"
	"net/http"
	"time"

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
	return r.answerWithHeartbeats(c.Response(), func() (any, error) {
		return caller.Result(ctx, request.Session(), &process, most)
	})
}

// answerWithHeartbeats sends what produce returns as JSON, and newlines until then, so
// that no proxy takes the connection for dead. After the first of those the
// status is fixed, and a failure can only break the connection.
func (r route) answerWithHeartbeats(w *echo.Response, produce func() (any, error)) error {
	var value any
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = produce()
	}()

	body := func(flushes bool) io.Writer {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Accel-Buffering", "no")
		return deadlineWriter{w, flushes}
	}
	for heartbeats := time.Tick(r.heartbeat); ; {
		select {
		case <-heartbeats:
			_, _ = io.WriteString(body(true), "\n") // a caller who has gone ends produce
		case <-done:
			if err == nil {
				return json.NewEncoder(body(false)).Encode(value)
			}
			if w.Committed {
				panic(http.ErrAbortHandler)
			}
			return err
		}
	}
}
