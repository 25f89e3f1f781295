package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/hosts"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// Only these headers pass between a caller and a host.
var (
	requestHeaders  = []string{"Idempotency-Key", "Range", "Last-Event-ID"}
	responseHeaders = []string{
		"Content-Type", "Content-Length", "Content-Disposition", "Content-Range", "Accept-Ranges", "Last-Modified", "Location",
		protocol.OffsetHeader, protocol.GenerationHeader, protocol.FileModeHeader,
	}
)

// forward hands a request to the session's host, and streams its answer back.
func (s *server) forward(op *protocol.Operation) echo.HandlerFunc {
	return func(c echo.Context) error {
		caller, identity, err := s.admit(c)
		if err != nil {
			return err
		}
		request := hostRequest(c, caller, op.Retry)
		if request.Body, err = readPromptly(c, cluster.ReadBody); err != nil {
			return err
		}
		if request.Header.Get("Idempotency-Key") == "" {
			request.Header.Set("Idempotency-Key", caller.RequestID)
		}
		patience, err := queueTime(c, request.Body)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithCancel(c.Request().Context())
		defer cancel()
		response, err := s.queue(ctx, request, patience)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if c.QueryParams().Has("follow") || op.Body == protocol.BodyEvents {
			defer time.AfterFunc(time.Until(identity.ExpiresAt), cancel).Stop()
		}
		relayResponse(c.Response(), response)
		return nil
	}
}

func hostRequest(c echo.Context, caller hosts.Caller, repeatable bool) hosts.Request {
	r := c.Request()
	request := hosts.Request{
		Caller: caller, Method: r.Method, Header: http.Header{}, Repeatable: repeatable,
		URL: url.URL{Path: r.URL.Path, RawQuery: r.URL.RawQuery},
	}
	copyHeaders(request.Header, r.Header, requestHeaders)
	return request
}

// readPromptly reads a small body, which a slow caller cannot drag out.
func readPromptly[T any](c echo.Context, read func(*http.Request) (T, error)) (T, error) {
	if c.Request().ContentLength == 0 {
		return read(c.Request())
	}
	control := http.NewResponseController(c.Response().Writer)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout)) // our server supports it
	body, err := read(c.Request())
	if err == nil {
		_ = control.SetReadDeadline(time.Time{})
	}
	return body, err
}

func copyHeaders(to, from http.Header, names []string) {
	for _, name := range names {
		if value := from.Get(name); value != "" {
			to.Set(name, value)
		}
	}
}

// relayResponse copies a response as it comes. One that the host breaks off is broken off here too.
func relayResponse(w *echo.Response, response *http.Response) {
	copyHeaders(w.Header(), response.Header, responseHeaders)
	w.Header().Set("Cache-Control", "no-store")
	// What a guest wrote must never run as a page of this origin.
	w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'")
	streaming := response.ContentLength < 0
	if streaming {
		w.Header().Set("X-Accel-Buffering", "no")
	}
	w.WriteHeader(response.StatusCode)
	control := http.NewResponseController(w.Writer)
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	for buffer := make([]byte, 32<<10); ; {
		if streaming {
			w.Flush()
		}
		n, err := response.Body.Read(buffer)
		_ = control.SetWriteDeadline(time.Now().Add(stallTimeout)) // our server supports it
		if _, writeErr := w.Write(buffer[:n]); writeErr != nil || errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			w.Flush()
			panic(http.ErrAbortHandler)
		}
	}
}
