// Package guestconn ties the goroutines that use a link to a guest to that link's life.
package guestconn

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// Conn is one link to a guest, and the goroutines that use it.
type Conn struct {
	Link   *guest.Link
	Opened time.Time

	ctx     context.Context
	cancel  context.CancelFunc
	hung    atomic.Bool
	workers sync.WaitGroup
}

// Waker is a session, as seen by a request that needs its guest.
type Waker interface {
	// WithLink wakes the session and keeps it awake while use runs. A link that is
	// lost meanwhile gives protocol.ErrInterrupted: the request may have taken effect.
	WithLink(ctx context.Context, use func(*guest.Link) error) error
}

// New takes over a link.
func New(ctx context.Context, link *guest.Link) *Conn {
	c := &Conn{Link: link, Opened: time.Now()}
	c.ctx, c.cancel = context.WithCancel(ctx)
	return c
}

// Context ends when the connection has failed or been closed.
func (c *Conn) Context() context.Context { return c.ctx }

// Go starts work that ends with the link. It must come before Close.
func (c *Conn) Go(work func()) { c.workers.Go(work) }

// Fail ends the link for the reason err.
func (c *Conn) Fail(err error) {
	if errors.Is(err, guest.ErrHung) {
		c.hung.Store(true)
	}
	c.cancel()
	c.Link.Close()
}

// HungAfter gives the guest up unless stop is called in time. That also frees a caller who is stuck writing to it.
func (c *Conn) HungAfter(timeout time.Duration) (stop func() bool) {
	return c.Link.Watchdog(timeout, func() { c.Fail(guest.ErrHung) })
}

// Hung reports whether some request was never answered.
func (c *Conn) Hung() bool { return c.hung.Load() }

// Ended reports whether the link is down.
func (c *Conn) Ended() bool {
	select {
	case <-c.Link.Done():
		return true
	default:
		return false
	}
}

// Close ends the link, and waits for the work on it.
func (c *Conn) Close() {
	c.Link.Close()
	c.workers.Wait()
	c.cancel()
}
