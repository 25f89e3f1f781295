package httpapi

import (
	"context"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

// stallTimeout ends an upload or a download in which no byte moves.
const stallTimeout = time.Minute

// requestHeaders are the only ones that pass from a caller to a host.
var requestHeaders = []string{"Idempotency-Key", "Range", "Last-Event-ID"}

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
		if value := from.Get(name); value != "" {
			to.Set(name, value)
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
	if _, err := io.Copy(deadlineWriter{w, streaming}, response.Body); err != nil {
		_, _ = deadlineWriter{w, true}.Write(nil) // sends what has been written, if the caller is still there
		panic(http.ErrAbortHandler)
	}
}

// deadlineWriter gives up on a caller who stalls.
type deadlineWriter struct {
	response *echo.Response
	flushes  bool
}

func (w deadlineWriter) Write(data []byte) (int, error) {
	control := http.NewResponseController(w.response.Writer)
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	for part := range slices.Chunk(data, 32<<10) {
		_ = control.SetWriteDeadline(time.Now().Add(stallTimeout)) // our server supports it
		if _, err := w.response.Write(part); err != nil {
			return 0, err
		}
	}
	if !w.flushes {
		return len(data), nil
	}
	_ = control.SetWriteDeadline(time.Now().Add(stallTimeout))
	return len(data), control.Flush()
}
