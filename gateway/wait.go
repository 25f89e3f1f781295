package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/hosts"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// orWait serves a request with wait=true, and leaves any other to next.
func (s *server) orWait(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		wait, most, waitErr := cluster.ReadWait(c.QueryParams())
		if waitErr == nil && !wait {
			return next(c)
		}
		caller, _, err := s.admit(c)
		if err != nil || waitErr != nil {
			return errors.Join(err, waitErr)
		}
		// First the start, or a look at the process, so that a refusal has its own status.
		request := hostRequest(c, caller, true)
		query := request.URL.Query()
		query.Del("wait")
		request.URL.RawQuery = query.Encode()
		if request.Body, err = readPromptly(c, cluster.ReadBody); err != nil {
			return err
		}
		var process protocol.Process
		if err := s.hosts.Fetch(c.Request().Context(), request, &process); err != nil {
			return err
		}
		return s.answerInTime(c, func(ctx context.Context) ([]byte, error) { return s.result(ctx, caller, process, most) })
	}
}

// result waits for the process on whichever host has it, however often that changes.
func (s *server) result(ctx context.Context, caller hosts.Caller, process protocol.Process, most int) ([]byte, error) {
	query := url.Values{"wait": {"true"}, "max_output": {strconv.Itoa(most)}, "generation": {strconv.Itoa(process.Generation)}}
	response, err := s.hosts.Do(ctx, hosts.Request{
		Caller: caller, Method: http.MethodGet, Header: http.Header{}, Repeatable: true,
		URL: url.URL{Path: "/v1/sessions/" + caller.Session + "/processes/" + process.ID, RawQuery: query.Encode()},
	})
	if errors.Is(err, protocol.ErrProcessNotFound) || errors.Is(err, protocol.ErrGenerationChanged) {
		return json.Marshal(unstored(process))
	} else if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

// unstored is the result of a process whose host died before storing it. An ending that was seen still stands.
func unstored(process protocol.Process) protocol.Result {
	if process.Partial = true; process.Status == protocol.StatusRunning {
		process.Status, process.EndedAt = protocol.StatusLost, time.Now().UTC()
	}
	return protocol.Result{
		Process: process, Truncated: process.StdoutBytes+process.StderrBytes > 0,
		StdoutOmitted: process.StdoutBytes, StderrOmitted: process.StderrBytes,
	}
}

// answerInTime sends the JSON that produce returns, and newlines until then, so
// that no proxy takes the connection for dead. After the first of those the
// status is fixed, and a failure can only break the connection.
func (s *server) answerInTime(c echo.Context, produce func(context.Context) ([]byte, error)) error {
	var body []byte
	var err error
	done := make(chan struct{})
	go func(ctx context.Context) {
		defer close(done)
		body, err = produce(ctx)
	}(c.Request().Context())

	w := c.Response()
	ticker := time.NewTicker(s.Heartbeat.Std())
	defer ticker.Stop()
	control := http.NewResponseController(w.Writer)
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	write := func(data []byte) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Accel-Buffering", "no")
		for part := range slices.Chunk(data, 32<<10) {
			_ = control.SetWriteDeadline(time.Now().Add(stallTimeout)) // our server supports it
			if _, err := w.Write(part); err != nil {
				return // a caller who has gone ends the context
			}
		}
	}
	for {
		select {
		case <-ticker.C:
			write([]byte("\n"))
			w.Flush()
		case <-done:
			if err == nil {
				write(body)
			} else if w.Committed {
				panic(http.ErrAbortHandler)
			}
			return err
		}
	}
}
