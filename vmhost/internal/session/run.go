//go:build linux

package session

import (
	"context"
	"errors"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

const tickEvery = time.Second

// run makes the session's transitions, until nothing uses it and it has no lease.
func (s *Session) run() {
	defer close(s.done)
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	drain := s.host.drain
	for !s.leave() {
		var machineEnded, linkEnded <-chan struct{}
		if s.machine != nil {
			machineEnded = s.machine.Done()
		}
		if s.conn != nil {
			linkEnded = s.conn.link.Done()
		}
		select {
		case job := <-s.jobs:
			job()
		case <-ticker.C:
			s.recheck()
		case <-drain:
			drain, s.retryAt = nil, time.Time{}
		case <-s.host.ctx.Done():
		case <-s.nudge:
		case <-machineEnded:
		case <-linkEnded:
		}
		s.repair()
		s.expireIfDue()
		s.enforceCeiling()
		s.restoreIfDue()
		s.pauseIfDue()
		s.checkpointIfDue()
	}
}

// do has run carry out a job. Once a job has begun, the caller waits for it
// whatever becomes of ctx: a transition is never left half made.
func (s *Session) do(ctx context.Context, job func() error) error {
	result := make(chan error, 1)
	select {
	case s.jobs <- func() {
		s.asker = callerOf(ctx)
		result <- job()
		s.asker = caller{}
	}:
		return <-result
	case <-s.done:
		return errStale
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// repair brings the machine into line with what has happened to it, its link and its lease.
func (s *Session) repair() {
	switch {
	case s.unfinished != nil:
		if time.Now().After(s.retryAt) {
			_ = s.finish() // logged, and tried again
		}
	case s.machine == nil:
	case s.lease.isLost():
		s.log.Warn("another host has taken the session; killing its machine here")
		s.retire(errStale)
	case s.machine.Err() != nil:
		s.crashWith(s.machine.Err())
	case !s.lease.valid():
		s.fence()
	case s.conn == nil || s.conn.ended():
		s.reconnect()
	}
}

// leave reports whether run is done, and then makes sure that nobody finds this Session again.
func (s *Session) leave() bool {
	h := s.host
	if h.ctx.Err() != nil && s.lease != nil {
		s.log.Error("the session could not be stored before the host stopped; it will show as crashed")
		h.mu.Lock()
		h.lost++
		h.mu.Unlock()
		s.retire(cluster.ErrMoved)
	}
	h.mu.Lock()
	done := s.gone != nil || s.lease == nil && (s.users == 0 || h.draining())
	if done && h.sessions[s.sessionKey] == s {
		delete(h.sessions, s.sessionKey)
	}
	h.mu.Unlock()
	if done && s.gone == nil {
		s.retire(cluster.ErrMoved)
	}
	return done
}

// retire gives up all that this host has of the session, without storing anything.
func (s *Session) retire(why error) {
	s.stopMachine()
	s.unfinished = nil
	s.release()
	s.change(func() { s.gone = why })
}

// finish stores what is left of a machine that has stopped, and lets the session go.
func (s *Session) finish() error {
	err := s.unfinished()
	switch {
	case errors.Is(err, cluster.ErrMoved):
		s.retire(errStale)
	case err != nil:
		s.log.Error("cannot write the session's record; trying again", "error", err)
		s.backOff(2 * time.Second)
	default:
		s.unfinished, s.failures, s.retryAt = nil, 0, time.Time{}
		s.release()
		s.change(func() { s.passing = passing{} })
	}
	return err
}

func (s *Session) backOff(most time.Duration) {
	s.retryAt = time.Now().Add(min(time.Second<<min(s.failures, 10), most))
	s.failures++
}

// settle is how a job begins: with the machine repaired and nothing left to store.
func (s *Session) settle() error {
	if s.unfinished != nil {
		return s.finish()
	}
	s.repair()
	s.awaitLease()
	if s.unfinished != nil {
		return protocol.ErrStorageUnavailable.Errorf("the session's record cannot be written just now")
	}
	return s.gone
}

// work bounds what run does. While the guest is running, a lapse of the lease
// cuts it short, so that the machine is frozen at once.
func (s *Session) work() context.Context {
	if s.machine != nil && !s.frozen {
		return s.lease.context()
	}
	return s.host.ctx
}
