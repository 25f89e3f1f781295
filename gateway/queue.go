package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/hosts"
	"github.com/berth-sh/berth/protocol"
)

// maxQueued bounds the requests that wait for room on one gateway. Any more are refused at once.
const maxQueued = 1024

// queueTime returns how long a request asks to wait for room: in its query or, for a create, in its body.
func queueTime(c echo.Context, body []byte) (time.Duration, error) {
	var asked struct {
		Queue protocol.Duration `json:"queue"`
	}
	if text := c.QueryParam("queue"); text != "" {
		if err := asked.Queue.UnmarshalText([]byte(text)); err != nil || asked.Queue.Std() > protocol.MaxQueue {
			return 0, protocol.ErrInvalidRequest.Errorf("queue must be a duration such as 30s, of at most %s", protocol.MaxQueue)
		}
	} else if c.Path() == "/v1/sessions" {
		_ = json.Unmarshal(bytes.TrimPrefix(body, []byte("\uFEFF")), &asked) // the host judges the body
	}
	return asked.Queue.Std(), nil
}

func lacksRoom(err error) bool { return err != nil && protocol.AsProblem(err).LacksRoom() }

// queue offers a request to the hosts until there is room for it, or it has waited as long as it asked. Waiters are served in no order.
func (s *server) queue(ctx context.Context, request hosts.Request, patience time.Duration) (*http.Response, error) {
	deadline := time.Now().Add(patience)
	response, err := s.hosts.Do(ctx, request)
	if patience == 0 || !lacksRoom(err) {
		return response, err
	}
	defer s.queued.Add(-1)
	if s.queued.Add(1) > maxQueued {
		return nil, err
	}
	for delay := 100 * time.Millisecond; lacksRoom(err) && time.Now().Before(deadline); delay = min(2*delay, time.Second) {
		select {
		case <-time.After(min(delay/2+rand.N(delay), time.Until(deadline))):
		case <-s.stopping.Done():
			return nil, errShuttingDown
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		response, err = s.hosts.Do(ctx, request)
	}
	return response, err
}
