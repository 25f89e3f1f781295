package guest

import (
	"sync"
	"time"
)

// clock counts the time for which a link was not held, so that no guest is blamed for standing still.
// A nil clock never stops.
type clock struct {
	mu        sync.Mutex
	stoppedAt time.Time // zero while it runs
	lost      time.Duration
}

func (c *clock) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stoppedAt = time.Now()
}

func (c *clock) start() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lost += time.Since(c.stoppedAt)
	c.stoppedAt = time.Time{}
}

func (c *clock) now() time.Time {
	if c == nil {
		return time.Now()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stoppedAt.IsZero() {
		return time.Now().Add(-c.lost)
	}
	return c.stoppedAt.Add(-c.lost)
}

// after calls expire once the clock has run for timeout, unless cancel comes first and reports true.
func (c *clock) after(timeout time.Duration, expire func()) (cancel func() bool) {
	const leastWait = 100 * time.Millisecond
	deadline := c.now().Add(timeout)
	var mu sync.Mutex
	var timer *time.Timer
	var settled bool
	due := func() bool {
		mu.Lock()
		defer mu.Unlock()
		if settled {
			return false
		}
		if left := deadline.Sub(c.now()); left > 0 {
			timer.Reset(max(left, leastWait))
			return false
		}
		settled = true
		return true
	}
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(timeout, func() {
		if due() {
			expire()
		}
	})
	return func() bool {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		inTime := !settled
		settled = true
		return inTime
	}
}
