//go:build linux

package session

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// A guest whose links all fail at once is given up after this many, a little apart.
const (
	maxShortLinks = 100
	shortLink     = time.Second
	relinkDelay   = 20 * time.Millisecond
)

// A guest is asked how busy it is this often, or more for a short idle timeout.
const firstReportAfter, reportEvery = 500 * time.Millisecond, 2 * time.Second

// connection is one link to the guest, and the goroutines that use it.
type connection struct {
	link    *guest.Link
	opened  time.Time
	ctx     context.Context
	cancel  context.CancelFunc
	polling chan struct{}  // full while a report is being fetched, so that they come in order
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
	c := &connection{link: link, opened: time.Now(), polling: make(chan struct{}, 1)}
	c.ctx, c.cancel = context.WithCancel(s.host.ctx)
	s.agentVersion = link.AgentVersion
	s.change(func() {
		s.conn = c
		door := s.outside.door
		// Counting can start from the snapshot's last report, which spares the first request a race with a new one.
		counting := s.outside.last == nil && link.Earlier != nil
		if counting {
			s.observe(c.opened, *link.Earlier)
		}
		c.workers.Go(func() { c.fail(s.watch(c, counting)) })
		c.workers.Go(func() { link.ServeOutside(c.ctx, door) })
		c.workers.Go(func() { s.followTenant(c) })
		for _, p := range s.table.running() {
			c.workers.Go(func() { p.follow(c) })
		}
	})
	return nil
}

// watch asks the guest how busy it is, which also finds one that has hung, until the link fails.
func (s *Session) watch(c *connection, reported bool) error {
	for ; ; reported = false {
		every := firstReportAfter
		if !reported {
			if err := s.poll(c.ctx, c); err != nil {
				return err
			}
			every = reportEvery
		}
		s.mu.Lock()
		idle := s.record.IdleTimeout.Std()
		s.mu.Unlock()
		if idle > 0 {
			every = min(max(idle/4, 200*time.Millisecond), every)
		}
		select {
		case <-c.link.Done():
			return guest.ErrLinkLost
		case <-time.After(every):
		}
	}
}

// poll takes in one report from the guest.
func (s *Session) poll(ctx context.Context, c *connection) error {
	select {
	case c.polling <- struct{}{}:
		defer func() { <-c.polling }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	asked := time.Now()
	status, err := c.link.Status(ctx, s.host.HangTimeout)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn == c {
		s.observe(asked, status)
	}
	return nil
}

// observe needs the session's lock.
func (s *Session) observe(at time.Time, status guest.Status) {
	window := min(max(s.record.IdleTimeout.Std(), time.Second), 5*time.Second)
	s.activity.observe(at, status, window, busyShare(s.host.Runtime.Platform()))
	s.outside.observe(status)
	stream.Nudge(s.nudge)
}

// tell sends the guest a request that the next link's hello makes up for, and ends the link if ctx ends first.
func (c *connection) tell(ctx context.Context, request guest.Request) (guest.Reply, error) {
	defer context.AfterFunc(ctx, c.link.Close)()
	return c.link.Call(ctx, request)
}

// farewellTimeout is how long a guest may take over its last report, unless a volume depends on it.
const farewellTimeout = 10 * time.Second

// farewell comes before a machine is stored or ended. It asks what has changed and, if flush
// is set, has the disks made whole. A guest that does not answer is stored as it is.
func (s *Session) farewell(ctx context.Context, flush bool) {
	c, patience := s.conn, min(farewellTimeout, s.host.HangTimeout/2)
	if c == nil {
		return
	} else if s.writesVolume() {
		patience = s.host.HangTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	defer context.AfterFunc(s.work(), cancel)()
	defer context.AfterFunc(ctx, c.link.Close)()
	var asking sync.WaitGroup
	asking.Go(func() { _ = s.poll(ctx, c) })
	asking.Go(func() {
		reply, _ := c.link.Call(ctx, guest.Request{Changes: &struct{}{}})
		if changes := reply.Changes; changes != nil && (len(changes.Paths) > 0 || changes.Truncated) {
			s.note(caller{}, protocol.AuditEvent{Kind: protocol.AuditChanges, Paths: changes.Paths, Truncated: changes.Truncated, ReportedByGuest: true})
		}
	})
	asking.Wait()
	if flush {
		if _, err := c.link.Call(ctx, guest.Request{Flush: &struct{}{}}); err != nil && !errors.Is(context.Cause(ctx), errGaveWay) {
			s.log.Warn("the guest did not flush its disks, so its latest writes are only in its memory", "error", err)
		}
	}
}
