//go:build linux

package session

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/guestconn"
	"github.com/berth-sh/berth/vmhost/internal/process"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

const (
	// recordTimeout is how long a request waits for a pause that cannot write its record, or for room on the disk.
	recordTimeout = 30 * time.Second
	// holdGrace is how long a pause lets requests under way finish.
	holdGrace = time.Second
	// transferGrace is how long a pause that was asked for waits for transfers, before it gives way to them.
	transferGrace = 30 * time.Second
)

// demand is the requests that need a session's guest. It wakes the session for them, and keeps it awake.
// Processes, files and ports know the session only as this: it is their [process.Guest].
type demand struct {
	s *Session

	// Guarded by the session's lock.
	waiting   int    // for the guest to be awake
	holding   int    // it awake
	using     int    // its link, such that a pause would fail them
	interrupt func() // tells a pause under way that someone waits
}

func (d *demand) State() process.State {
	s := d.s
	state := process.State{Record: &s.record, Gone: s.why}
	if s.awake != nil {
		state.Secrets, state.Conn = s.awake.secrets, s.awake.conn
	}
	state.Reachable = state.Conn != nil && !s.awake.sealed && s.lease.Valid()
	state.Serving = state.Reachable && s.state() == protocol.StateRunning
	asleep := s.state() == protocol.StatePausing || s.state() == protocol.StatePaused
	reason := cmp.Or(s.shown.reason, s.record.Reason)
	state.PutToSleep = asleep && (reason == protocol.ReasonRequested || reason == protocol.ReasonAwakeLimit)
	return state
}

func (d *demand) Touch() {
	if a := d.s.awake; a != nil {
		a.activity.lastUse = time.Now()
		a.pauseOwed = false
	}
}

func (d *demand) LoadProcesses(ctx context.Context) error { return d.s.do(ctx, d.s.loadProcesses) }

// StoreServices makes a change to them outlast the host. If it cannot be stored now, it is with the next checkpoint.
func (d *demand) StoreServices(ctx context.Context) {
	s := d.s
	err := s.doSettled(ctx, func() error {
		if s.phase != running || s.record.Ephemeral || s.awake.conn == nil || !s.awake.conn.Link.CanHold() {
			return nil
		}
		return s.checkpointNow(func(*record.Record) {})
	})
	if err != nil && ctx.Err() == nil {
		s.log.Warn("cannot store a change to the session's services yet", "error", err)
	}
}

// StoreClosedPipe wakes nothing. If it fails, the pipe's timeout closes that.
func (d *demand) StoreClosedPipe(ctx context.Context, id string) {
	s := d.s
	err := s.doSettled(ctx, func() error {
		if s.record.State != protocol.StatePaused || slices.Contains(s.record.ClosedPipes, id) {
			return nil
		}
		return s.change(func(r *record.Record) error {
			r.ClosedPipes = append(slices.Clone(r.ClosedPipes), id)
			return nil
		})
	})
	if err != nil {
		s.log.Warn("cannot store that a pipe is closed", "process", id, "error", err)
	}
}

func (d *demand) WithLink(ctx context.Context, use func(*guest.Link) error) error {
	conn, release, err := d.use(ctx)
	if err != nil {
		return err
	}
	defer release()
	err = use(conn.Link)
	if errors.Is(err, guest.ErrLinkLost) || errors.Is(err, guest.ErrGarbled) {
		return protocol.ErrInterrupted.Errorf(
			"the guest was stopped or did not answer, so the request may or may not have taken effect")
	}
	return err
}

// use returns a connection that no pause cuts before release is called, but for a shutdown or the awake limit.
func (d *demand) use(ctx context.Context) (conn *guestconn.Conn, release func(), err error) {
	for conn == nil {
		if err := d.hold(ctx, intent{reason: protocol.ReasonWoken}); err != nil {
			return nil, nil, err
		}
		d.s.mu.Lock()
		if state := d.State(); state.Serving {
			conn = state.Conn
			d.using++
		}
		d.s.mu.Unlock()
		if conn == nil {
			d.release()
		}
	}
	return conn, func() {
		d.s.mu.Lock()
		d.using--
		d.s.mu.Unlock()
		d.release()
	}, nil
}

func (d *demand) Hold(ctx context.Context) (release func(), err error) {
	if err := d.hold(ctx, intent{reason: protocol.ReasonWoken}); err != nil {
		return nil, err
	}
	return d.release, nil
}

func (d *demand) release() {
	d.s.mu.Lock()
	defer d.s.mu.Unlock()
	d.holding--
	d.Touch()
	stream.Signal(d.s.news)
}

// hold returns nil once the guest runs and the caller is counted as holding it.
func (d *demand) hold(ctx context.Context, want intent) error {
	s := d.s
	s.mu.Lock()
	if d.State().Serving && s.awake.diskWait == nil {
		d.holding++
		s.mu.Unlock()
		return nil
	}
	d.waiting++
	if d.interrupt != nil {
		d.interrupt()
	}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		d.waiting--
	}()

	timeout := time.After(recordTimeout)
	for {
		var progress <-chan struct{}
		// Taking the hold inside the job keeps a pause that is next in line from getting in between.
		err := s.do(ctx, func() error {
			err := s.wake(want)
			s.mu.Lock()
			defer s.mu.Unlock()
			if err == nil {
				d.holding++
			} else if s.mendsItself() {
				progress = s.mu.Changed()
			}
			return err
		})
		if progress == nil {
			return err
		}
		select {
		case <-progress:
		case <-timeout:
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// mendsItself reports whether what keeps the guest from being reached is worth waiting out. It needs the lock.
func (s *Session) mendsItself() bool {
	if s.phase == stopped {
		return s.state() == protocol.StatePausing
	}
	return s.phase == running && s.awake.diskWait != nil
}

// onWaiting has interrupt called, under the lock, for requests that wait or come to wait. Nil ends that.
func (d *demand) onWaiting(interrupt func()) {
	d.s.mu.Lock()
	defer d.s.mu.Unlock()
	d.interrupt = interrupt
	if d.waiting > 0 && interrupt != nil {
		interrupt()
	}
}

// awaitReleases gives the requests under way a moment to finish, and those that use the link as long as patience.
// It reports whether none does any more. Only Run calls it.
func (d *demand) awaitReleases(ctx context.Context, patience time.Duration) (unused bool) {
	grace, end := time.After(holdGrace), time.After(patience)
	for {
		d.s.mu.Lock()
		holding, using := d.holding, d.using
		d.s.mu.Unlock()
		if holding == 0 || using == 0 && grace == nil {
			return true
		}
		select {
		case <-d.s.news:
		case <-grace:
			grace = nil
		case <-end:
			return using == 0
		case <-ctx.Done():
			return using == 0
		}
	}
}
