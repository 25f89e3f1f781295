package backend

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/berth-sh/berth/gateway/internal/hosts"
	"github.com/berth-sh/berth/protocol"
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
	patience, err := queueTime(r)
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(patience)
	response, err := c.sender.Do(ctx, r.Session(), r)
	if patience == 0 || !lacksRoom(err) {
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
