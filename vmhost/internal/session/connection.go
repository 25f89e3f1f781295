//go:build linux

package session

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// A guest whose links all fail at once is given up after this many, a little apart.
const (
	maxShortLinks = 100
	shortLink     = time.Second
	relinkDelay   = 20 * time.Millisecond
)

// connection is one link to the guest, and the goroutines that use it.
type connection struct {
	link    *guest.Link
	opened  time.Time
	ctx     context.Context
	cancel  context.CancelFunc
	hung    atomic.Bool    // some request was never answered
	workers sync.WaitGroup // added to only under the session's lock, while this is its connection
}

func (c *connection) fail(err error) {
	if errors.Is(err, guest.ErrHung) {
		c.hung.Store(true)
	}
	c.cancel()
	c.link.Close()
}

func (c *connection) ended() bool {
	select {
	case <-c.link.Done():
		return true
	default:
		return false
	}
}

// disconnect returns once no output is being logged, and no input is accepted.
func (s *Session) disconnect() {
	c := s.conn
	if c == nil {
		return
	}
	s.change(func() { s.conn = nil })
	c.link.Close()
	c.workers.Wait()
	c.cancel()
}

// reconnect lets the guest run and opens a link to it, or gives the machine up.
func (s *Session) reconnect() {
	if old := s.conn; old != nil {
		s.disconnect()
		if old.hung.Load() {
			s.crashWith(guest.ErrHung)
			return
		}
		if time.Since(old.opened) > shortLink {
			s.shortLinks = 0
		}
		s.shortLinks++
	}
	for s.machine != nil && s.conn == nil && s.lease.valid() {
		_ = sleep(s.host.ctx, time.Duration(min(s.shortLinks, 5))*relinkDelay)
		err := s.connect()
		switch {
		case s.host.ctx.Err() != nil:
			return
		case s.machine.Err() != nil, errors.Is(err, guest.ErrHung), err != nil && s.frozen:
			s.crashWith(err)
		case s.shortLinks >= maxShortLinks:
			s.crashWith(fmt.Errorf("%w: its agent keeps breaking the link", guest.ErrHung))
		case err != nil:
			s.shortLinks++
		}
	}
}

func (s *Session) connect() error {
	if s.frozen {
		if err := s.machine.Thaw(s.host.ctx); err != nil {
			return err
		}
		s.frozen = false
	}
	ctx, cancel := context.WithTimeoutCause(s.work(), s.host.HangTimeout, guest.ErrHung)
	defer cancel()
	link, err := guest.Dial(ctx, s.machine, s.hello())
	if err != nil {
		return errors.Join(context.Cause(ctx), err)
	}
	if link.Attempts > 1 {
		s.log.Warn("the guest was slow to answer a new link", "attempts", link.Attempts)
	}
	c := &connection{link: link, opened: time.Now()}
	c.ctx, c.cancel = context.WithCancel(s.host.ctx)
	s.agentVersion = link.AgentVersion
	s.change(func() {
		s.conn = c
		c.workers.Go(func() { c.fail(s.watch(c)) })
		for _, p := range s.table.running() {
			c.workers.Go(func() { p.follow(c) })
		}
	})
	return nil
}

// watch asks the guest how busy it is, which also finds one that has hung, until the link fails.
func (s *Session) watch(c *connection) error {
	share := busyShare(s.host.Driver.Platform())
	for {
		s.mu.Lock()
		idle := s.record.IdleTimeout.Std()
		s.mu.Unlock()
		every := 2 * time.Second
		if idle > 0 {
			every = min(max(idle/4, 200*time.Millisecond), every)
		}
		select {
		case <-c.link.Done():
			return guest.ErrLinkLost
		case <-time.After(every):
		}
		asked := time.Now()
		status, err := c.link.Status(c.ctx, s.host.HangTimeout)
		if err != nil {
			return err
		}
		s.mu.Lock()
		s.activity.observe(asked, status, min(max(idle, time.Second), 5*time.Second), share)
		s.mu.Unlock()
		stream.Nudge(s.nudge)
	}
}
