//go:build linux

package session

import (
	"context"
	"errors"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// holdTimeout is how long a guest that must stand still whatever it does gets to hold its link.
const holdTimeout = 2 * time.Second

// holdLink readies the link for a freeze. One that cannot be held is closed, which cuts the connections on it.
// Either way no more output arrives.
func (a *awake) holdLink(timeout time.Duration) error {
	conn := a.conn
	switch {
	case conn == nil || a.held:
		return nil
	case !conn.Link.CanHold():
		a.disconnect()
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(a.s.work(), timeout, guest.ErrHung)
	defer cancel()
	err := conn.Link.Hold(ctx)
	a.held = err == nil
	return err
}

// standStill freezes the guest. Its connections go on after a thaw, if it holds its link in time.
func (a *awake) standStill(timeout time.Duration) error {
	if a.holdLink(timeout) != nil {
		a.disconnect()
	}
	return a.fence.Freeze()
}

// freeze is for a guest whose link is of no more use.
func (a *awake) freeze() error {
	a.disconnect()
	return a.fence.Freeze()
}

// runOn lets the guest run with a link, the held one if it can, or returns why the machine must be given up.
func (a *awake) runOn() error {
	if a.held {
		if err := a.resumeLink(); err != nil {
			a.s.log.Warn("the guest's link did not outlast a freeze, so its connections are cut", "error", err)
			a.conn.Fail(err)
		}
	}
	if a.conn == nil || a.conn.Ended() {
		return a.reconnect()
	}
	return nil
}

func (a *awake) resumeLink() error {
	s, conn := a.s, a.conn
	a.held = false
	if err := a.fence.Thaw(s.host.Context); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(s.work(), s.host.HangTimeout, guest.ErrHung)
	defer cancel()
	if err := conn.Link.Resume(ctx, a.fence); err != nil {
		return err
	}
	conn.Go(func() {
		thawed := guest.Request{Thawed: &guest.Clock{Now: time.Now()}}
		_, _ = conn.Link.Call(conn.Context(), thawed) // or a hello does it
	})
	return nil
}

// awaitLease keeps a machine frozen that another host may be about to replace.
func (a *awake) awaitLease() error {
	if a.lapsedAt.IsZero() {
		a.lapsedAt = time.Now()
		a.s.log.Warn("the lease has lapsed; freezing the machine until its owner is known")
	}
	return a.freeze()
}

// awaitNewsOfLease reports false once a fenced machine has waited for as long as a lease lasts.
func (a *awake) awaitNewsOfLease() bool {
	left := time.Until(a.lapsedAt.Add(a.s.host.Lease))
	if left <= 0 {
		return false
	}
	select {
	case <-a.s.news:
		return true
	case <-time.After(left):
	case <-a.s.host.Context.Done():
	}
	return false
}

// transient reports whether a failure to store is one that waiting may mend.
func transient(err error) bool {
	return protocol.AsProblem(err).RetryAfter > 0 || errors.Is(err, context.Canceled)
}
