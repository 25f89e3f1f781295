//go:build linux

package session

import (
	"context"
	"errors"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/process"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

const (
	// recordTimeout is how long a request waits for a pause that cannot write its record.
	recordTimeout = 30 * time.Second
	// holdGrace is how long a pause that was asked for lets requests under way finish.
	holdGrace = time.Second
)

// demand is the requests that need a session's guest. It wakes the session for them, and keeps it awake.
// Processes, files and ports know the session only as this: it is their [process.Guest].
type demand struct {
	s *Session

	// Guarded by the session's lock.
	waiting   int    // for the guest to be awake
	holding   int    // it awake
	interrupt func() // tells a pause or a checkpoint under way that someone waits
}

func (d *demand) State() process.State {
	s := d.s
	state := process.State{Record: &s.record, Gone: s.why}
	if s.awake != nil {
		state.Secrets, state.Conn = s.awake.secrets, s.awake.conn
	}
	state.Reachable = state.Conn != nil && s.lease.Valid()
	state.Serving = state.Reachable && s.state() == protocol.StateRunning
	return state
}

func (d *demand) Touch() {
	if a := d.s.awake; a != nil {
		a.activity.lastUse = time.Now()
		a.pauseOwed = false
	}
}

func (d *demand) LoadProcesses(ctx context.Context) error { return d.s.do(ctx, d.s.loadProcesses) }

func (d *demand) WithLink(ctx context.Context, use func(*guest.Link) error) error {
	release, err := d.Hold(ctx)
	if err != nil {
		return err
	}
	defer release()
	d.s.mu.Lock()
	conn := d.State().Conn
	d.s.mu.Unlock()
	if conn != nil {
		err = use(conn.Link)
	}
	if conn == nil || errors.Is(err, guest.ErrLinkLost) || errors.Is(err, guest.ErrGarbled) {
		return protocol.ErrInterrupted.Errorf(
			"the guest was paused or did not answer, so the request may or may not have taken effect")
	}
	return err
}

func (d *demand) Hold(ctx context.Context) (release func(), err error) {
	if err := d.hold(ctx, protocol.ReasonWoken); err != nil {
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
func (d *demand) hold(ctx context.Context, reason protocol.Reason) error {
	s := d.s
	s.mu.Lock()
	if d.State().Serving {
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
			err := s.wake(reason)
			s.mu.Lock()
			defer s.mu.Unlock()
			if err == nil {
				d.holding++
			} else if s.phase == stopped && s.state() == protocol.StatePausing {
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

// onWaiting has interrupt called, under the lock, for requests that wait or come to wait. Nil ends that.
func (d *demand) onWaiting(interrupt func()) {
	d.s.mu.Lock()
	defer d.s.mu.Unlock()
	d.interrupt = interrupt
	if d.waiting > 0 && interrupt != nil {
		interrupt()
	}
}

// awaitReleases gives the requests under way a moment to finish. Only Run calls it.
func (d *demand) awaitReleases() {
	grace := time.After(holdGrace)
	for {
		d.s.mu.Lock()
		holding := d.holding
		d.s.mu.Unlock()
		if holding == 0 {
			return
		}
		select {
		case <-d.s.news:
		case <-grace:
			return
		}
	}
}
