package preview

import (
	"context"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol/cluster/queue"
)

const (
	// maxRequests bounds one session's requests and sockets on one gateway, and maxWaiting those that wait to begin.
	maxRequests  = 1024
	maxWaiting   = 4096
	placeTimeout = 30 * time.Second
)

// requestQueues has a queue for each session with a request. It is safe for concurrent use.
type requestQueues struct {
	limit queue.Limit

	mu       sync.Mutex
	sessions map[string]*sessionQueue
}

type sessionQueue struct {
	*queue.Queue
	users int // guarded by the lock of requestQueues
}

func newRequestQueues() *requestQueues {
	limit := queue.Limit{
		What: "a session's preview requests", Places: maxRequests, Waiting: maxWaiting, Patience: placeTimeout,
	}
	return &requestQueues{limit: limit, sessions: map[string]*sessionQueue{}}
}

// serve calls answer once the session has a place for it.
func (r *requestQueues) serve(ctx context.Context, session string, answer func() error) error {
	q := r.use(session)
	defer r.release(session)
	leave, err := q.Enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	return answer()
}

func (r *requestQueues) use(session string) *queue.Queue {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sessions[session] == nil {
		r.sessions[session] = &sessionQueue{Queue: queue.New(r.limit)}
	}
	r.sessions[session].users++
	return r.sessions[session].Queue
}

func (r *requestQueues) release(session string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sessions[session].users--
	if r.sessions[session].users == 0 {
		delete(r.sessions, session)
	}
}
