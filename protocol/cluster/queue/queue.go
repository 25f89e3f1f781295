// Package queue makes callers wait for one of a fixed number of places, within a time and a length of line.
package queue

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/berth-sh/berth/protocol"
)

// Limit is the size of a [Queue].
type Limit struct {
	// What completes "all 16 places for", as in "a session's file requests".
	What string
	// Places is how many may be served at once, Waiting how many more may wait, and Patience for how long.
	Places, Waiting int
	Patience        time.Duration
}

// Queue gives out places in order of arrival.
type Queue struct {
	limit   Limit
	places  *semaphore.Weighted
	callers atomic.Int64 // served or waiting
}

// New returns an empty queue.
func New(limit Limit) *Queue {
	return &Queue{limit: limit, places: semaphore.NewWeighted(int64(limit.Places))}
}

// Enter waits for a place, which the caller gives back with leave. That may be called more than once.
// Past the limit it returns [protocol.ErrLimitExceeded], and once ctx has ended, its cause.
func (q *Queue) Enter(ctx context.Context) (leave func(), err error) {
	const taken = "all %d places for %s are taken, and "
	limit := q.limit
	if q.callers.Add(1) > int64(limit.Places+limit.Waiting) {
		q.callers.Add(-1)
		return nil, protocol.ErrLimitExceeded.Errorf(taken+"%d more wait", limit.Places, limit.What, limit.Waiting)
	}
	late := protocol.ErrLimitExceeded.Errorf(taken+"none came free in %s", limit.Places, limit.What, limit.Patience)
	ctx, cancel := context.WithTimeoutCause(ctx, limit.Patience, late)
	defer cancel()
	if q.places.Acquire(ctx, 1) != nil {
		q.callers.Add(-1)
		return nil, context.Cause(ctx)
	}
	return sync.OnceFunc(func() {
		q.places.Release(1)
		q.callers.Add(-1)
	}), nil
}

// Len returns how many callers have a place or wait for one.
func (q *Queue) Len() int { return int(q.callers.Load()) }
