//go:build linux

package session

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/guestconn"
	"github.com/berth-sh/berth/vmhost/internal/lease"
	"github.com/berth-sh/berth/vmhost/internal/stream"
	"github.com/berth-sh/berth/vmhost/internal/tenant"
	"github.com/berth-sh/berth/vmhost/internal/volume"
)

const (
	// A guest whose links all fail at once is given up after this many, a little apart.
	maxShortLinks = 100
	shortLink     = time.Second
	relinkDelay   = 20 * time.Millisecond
	// A guest is asked how busy it is this often, or more for a short idle timeout.
	firstReportAfter, reportEvery = 500 * time.Millisecond, 2 * time.Second
	// flushTimeout is how long a guest may take over its last report, unless a volume depends on it.
	flushTimeout = 10 * time.Second
	// nudgeEvery is how often a guest that owes a report is told to go on.
	nudgeEvery = 2 * time.Second
)

func (a *awake) linkEnded() <-chan struct{} {
	if a.conn == nil {
		return nil
	}
	return a.conn.Link.Done()
}

// disconnect returns once no output is being logged, and no input is accepted.
func (a *awake) disconnect() {
	a.held = false
	if conn := a.conn; conn != nil {
		a.s.mu.Change(func() { a.conn = nil })
		conn.Close()
	}
}

// reconnect lets the guest run and opens a link to it, or returns why the machine must be given up.
func (a *awake) reconnect() error {
	if old := a.conn; old != nil {
		a.disconnect()
		if old.Hung() {
			return guest.ErrHung
		}
		if time.Since(old.Opened) > shortLink {
			a.shortLinks = 0
		}
		a.shortLinks++
	}
	ctx := a.s.host.Context
	for a.conn == nil && a.s.lease.Valid() && a.disk.Wait() == nil {
		_ = cluster.Sleep(ctx, time.Duration(min(a.shortLinks, 5))*relinkDelay)
		err := a.connect()
		switch {
		case ctx.Err() != nil:
			return nil
		case a.machine.Err() != nil:
			return a.machine.Err()
		case errors.Is(err, lease.ErrLapsed):
			a.shortLinks++
		case errors.Is(err, guest.ErrHung), err != nil && a.fence.Frozen():
			return err
		case a.shortLinks >= maxShortLinks:
			return fmt.Errorf("%w: its agent keeps breaking the link", guest.ErrHung)
		case err != nil:
			a.shortLinks++
		}
	}
	return nil
}

func (a *awake) connect() error {
	s := a.s
	if err := a.fence.Thaw(s.host.Context); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(s.work(), s.host.HangTimeout, guest.ErrHung)
	defer cancel()
	link, err := guest.Dial(ctx, a.fence, a.hello())
	if err != nil {
		return errors.Join(context.Cause(ctx), err)
	}
	if link.Attempts > 1 {
		s.log.Warn("the guest was slow to answer a new link", "attempts", link.Attempts)
	}
	a.agentVersion = link.AgentVersion
	conn := guestconn.New(s.host.Context, link)
	s.mu.Change(func() {
		a.conn = conn
		// Counting can start from the snapshot's last report, which spares the first request a race with a new one.
		reported := a.usage.last == nil && link.Earlier != nil
		if reported {
			a.observe(conn.Opened, *link.Earlier)
		}
		conn.Go(func() { conn.Fail(a.watch(conn, reported)) })
		conn.Go(func() { link.ServeEgress(conn.Context(), a.egress.Filter) })
		conn.Go(func() { a.watchOthers(conn) })
		s.Processes.Follow(conn)
	})
	return nil
}

func (a *awake) hello() guest.Hello {
	s := a.s
	s.mu.Lock()
	defer s.mu.Unlock()
	return guest.Hello{
		Hostname:  "berth-" + s.ID[2:8],
		Processes: s.record.Limits.Processes,
		Rules:     guest.Rules(s.record.Rules),
		Authority: a.authority.PEM(),
		Secrets:   a.secretFiles(time.Now()),
		Mounts:    volume.GuestMounts(s.record.Volumes),
		Live:      s.Processes.AgentKeys(s.Processes.Keys()),

		PreviewOrigin: s.record.PreviewOrigin.Of(s.ID),
	}
}

// watch asks the guest how busy it is, which also finds one that has hung, until the link fails.
func (a *awake) watch(conn *guestconn.Conn, reported bool) error {
	for ; ; reported = false {
		every := firstReportAfter
		if !reported {
			if err := a.poll(conn.Context(), conn); err != nil {
				return err
			}
			every = reportEvery
		}
		a.s.mu.Lock()
		idle := a.s.record.IdleTimeout.Std()
		a.s.mu.Unlock()
		if idle > 0 {
			every = min(max(idle/4, 200*time.Millisecond), every)
		}
		select {
		case <-conn.Link.Done():
			return guest.ErrLinkLost
		case <-time.After(every):
		}
	}
}

// watchOthers keeps in view what an operator sets for the tenant, and what another host writes in the record.
// It ends once watch has failed the connection.
func (a *awake) watchOthers(conn *guestconn.Conn) {
	s, ctx := a.s, conn.Context()
	for cluster.Sleep(ctx, 2*tenant.Lag) == nil {
		if routes, err := s.host.Directory.Lookup(ctx, s.ID); err == nil {
			s.mu.Lock()
			s.published = routes[0].Change.Revision
			s.mu.Unlock()
		}
		if _, err := s.host.Tenants.Current(ctx, s.Tenant); err == nil {
			stream.Signal(s.news)
		}
	}
}

// poll takes in one report from the guest.
func (a *awake) poll(ctx context.Context, conn *guestconn.Conn) error {
	select {
	case a.polling <- struct{}{}:
		defer func() { <-a.polling }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	asked := time.Now()
	defer a.nudgeUntilStopped(conn)()
	status, err := conn.Link.Status(ctx, a.s.host.HangTimeout)
	if err != nil {
		return err
	}
	a.s.mu.Lock()
	defer a.s.mu.Unlock()
	if a.conn == conn {
		a.observe(asked, status)
	}
	return nil
}

// nudgeUntilStopped is for a wait that may be one for a VMM which met a full disk between two looks at that.
func (a *awake) nudgeUntilStopped(conn *guestconn.Conn) (stop func()) {
	ctx, cancel := context.WithCancel(conn.Context())
	var nudge func()
	nudge = func() {
		if ctx.Err() == nil {
			a.fence.Nudge(ctx)
			time.AfterFunc(nudgeEvery, nudge)
		}
	}
	first := time.AfterFunc(nudgeEvery, nudge)
	return func() {
		first.Stop()
		cancel()
	}
}

// observe needs the lock.
func (a *awake) observe(at time.Time, status guest.Status) {
	window := min(max(a.s.record.IdleTimeout.Std(), time.Second), 5*time.Second)
	a.activity.observe(at, status, window, busyShare(a.s.record.Origin.Platform))
	a.usage.observe(status)
	a.metrics.observe(at, status, a.s.record.Limits)
	a.writes.observe(at, status)
	a.rebootAsked = status.Reboot
	stream.Signal(a.s.news)
}

// lastReport comes before a machine is stored or ended. It asks what has changed and, if flush is set, has the disks
// made whole, and reports whether they were. A guest that does not answer is stored as it is. One that does not even
// take the requests has its link cut, cutAfter later.
func (a *awake) lastReport(ctx context.Context, flush bool, cutAfter time.Duration) (flushed bool) {
	s, conn := a.s, a.conn
	if conn == nil || a.held {
		return false
	}
	timeout := min(flushTimeout, s.host.HangTimeout/2)
	if s.record.WritesVolume() {
		timeout = s.host.HangTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(s.work(), cancel)()
	defer conn.Link.Watchdog(timeout+cutAfter, conn.Link.Close)()

	var polling sync.WaitGroup
	polling.Go(func() { _ = a.poll(ctx, conn) })
	reply, _ := conn.Link.Call(ctx, guest.Request{Changes: &struct{}{}})
	if changes := reply.Changes; changes != nil && (len(changes.Paths) > 0 || changes.Truncated) {
		s.Audit.RecordOwn(protocol.AuditEvent{
			Kind: protocol.AuditChanges, Paths: changes.Paths, Truncated: changes.Truncated, ReportedByGuest: true,
		})
	}
	polling.Wait()
	if !flush {
		return false
	}
	_, err := conn.Link.Call(ctx, guest.Request{Flush: &struct{}{}})
	if err != nil && !errors.Is(context.Cause(ctx), errInterrupted) {
		s.log.Warn("the guest did not flush its disks, so its latest writes are only in its memory", "error", err)
	}
	return err == nil
}
