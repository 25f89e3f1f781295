//go:build linux

package session

import (
	"cmp"
	"context"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// state needs the lock.
func (s *Session) state() protocol.State { return cmp.Or(s.shown.state, s.record.State) }

// View returns the session as the API shows it.
func (s *Session) View() protocol.Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	current := s.record
	if s.awake != nil {
		current.Seen = s.awake.seen()
	}
	view := current.Session()
	if as := s.shown; as.state != "" {
		view.State, view.Reason, view.Detail, view.EndedAt = as.state, as.reason, as.detail, as.ended
	}
	if view.State == protocol.StateRunning && s.phase.hasMachine() {
		view.AwakeFor = s.awake.idleRule().holds(time.Now())
		s.awake.showTrouble(&view)
	}
	return view
}

// showTrouble adds to the view of a running session what keeps it from running, or from being stored.
func (a *awake) showTrouble(view *protocol.Session) {
	view.UnstoredSince = a.writes.unstoredSince.UTC()
	switch {
	case a.diskWait != nil:
		view.Reason = protocol.ReasonHostDiskFull
		view.Detail = "its guest stands still until there is room: " + protocol.AsProblem(a.diskWait).Detail
	case a.storeFailure != nil && view.Reason != protocol.ReasonPauseFailed:
		view.Reason = protocol.ReasonStoreFailed
		view.Detail = "it runs, but is not being stored: " + protocol.AsProblem(a.storeFailure).Detail
	}
}

// Usage returns what the session has used, without waking it.
func (s *Session) Usage(ctx context.Context) protocol.Usage { return s.seenNow(ctx).Usage }

// seenNow asks the guest, if it is awake.
func (s *Session) seenNow(ctx context.Context) record.Seen {
	s.mu.Lock()
	a, conn := s.awake, s.demand.State().Conn
	answers := conn != nil && a.diskWait == nil && s.phase != pausing
	s.mu.Unlock()
	if answers {
		_ = a.poll(ctx, conn) // or the last report stands
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.awake != nil {
		return s.awake.seen()
	}
	return s.record.Seen
}

// Moment is a session at one instant, for those who follow it.
type Moment struct {
	State      protocol.State
	Generation int
	Revision   int64
	// Mint is the number that a token minted now must carry.
	Mint int
	// Ended is the problem of a session that is crashed or deleted.
	Ended error
	// Gone is [cluster.ErrMoved] once this Session will change no more.
	Gone error
	// Version grows, and Changed is closed, at the next change of state, of the record or of a process's status.
	Version int64
	Changed <-chan struct{}
}

// Now returns the current moment.
func (s *Session) Now() Moment {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Moment{
		State: s.state(), Generation: s.record.Generation, Revision: s.record.Revision, Mint: s.record.Mint,
		Ended: s.ended(), Gone: s.why, Version: s.mu.Version(), Changed: s.mu.Changed(),
	}
}

// Deleted is Ended for a session that is deleted, and otherwise nil.
func (m Moment) Deleted() error {
	if m.State == protocol.StateTerminated {
		return m.Ended
	}
	return nil
}

// ended needs the lock.
func (s *Session) ended() error {
	as := cmp.Or(s.shown, shown{state: s.record.State, reason: s.record.Reason, detail: s.record.Detail})
	switch as.state {
	case protocol.StateTerminated:
		return protocol.ErrSessionDeleted.Errorf("the session was deleted (%s)", as.reason)
	case protocol.StateCrashed:
		return protocol.ErrSessionCrashed.Errorf(
			"the session crashed (%s): %s; resume it to get its newest files back", as.reason, as.detail)
	}
	return nil
}

// Authorize returns what the principal may do now, or a problem if that is less than need.
func (s *Session) Authorize(p cluster.Principal, need protocol.Access) (protocol.Access, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	access := p.Access(s.ID, s.record.User())
	switch {
	case access == protocol.AccessNone:
		return access, record.NotFound(s.ID)
	case p.Mint != 0 && p.Mint != s.record.Mint:
		return access, protocol.ErrTokenRevoked.Errorf("the session's minted tokens were revoked")
	case access < need:
		return access, protocol.ErrForbidden.Errorf("a token with the scope %s cannot do that", p.Scopes)
	}
	return access, nil
}

// Attachable returns why no new socket may attach. It waits out a restore after a crash, or a boot: until the
// generation changes, offsets that a client brings would be judged against the output that is left.
func (s *Session) Attachable(ctx context.Context) error {
	for {
		s.mu.Lock()
		goesBack := s.record.State == protocol.StateCrashed || s.record.Files != "" || s.record.BootsNext
		restoring := goesBack && s.state() == protocol.StateResuming
		err := cmp.Or(s.ended(), s.why)
		changed := s.mu.Changed()
		s.mu.Unlock()
		if !restoring || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
