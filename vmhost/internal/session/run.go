//go:build linux

package session

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/lease"
)

const tickEvery = time.Second

// Run makes the session's moves, until nothing uses it and it is asleep.
// It reports whether a drain ran out of time before the session was stored.
func (s *Session) Run() (lost bool) {
	defer s.unmarking.Wait()
	defer s.checkpoints.Wait()
	defer close(s.done)
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	drain := s.host.Serving.Done()
	for !s.leaveIfUnused() {
		if s.host.Context.Err() != nil && s.lease != nil {
			s.log.Error("the session could not be stored before the host stopped; its files wait for the next start")
			s.retire(cluster.ErrMoved)
			return true
		}
		var machineEnded, linkEnded <-chan struct{}
		if s.phase.hasMachine() {
			machineEnded, linkEnded = s.awake.machine.Done(), s.awake.linkEnded()
		}
		var drainTurns chan<- struct{}
		if s.phase == running && s.host.Draining() && s.retry.due() {
			drainTurns = s.host.DrainTurns
		}
		select {
		case job := <-s.jobs:
			job()
		case drainTurns <- struct{}{}:
			s.drain()
			<-s.host.DrainTurns
		case <-ticker.C:
			s.recheck()
		case <-drain:
			drain = nil
			s.retry.at = time.Time{}
		case <-s.host.Context.Done():
		case <-s.news:
		case <-machineEnded:
		case <-linkEnded:
		}
		s.repair()
		s.expireIfDue()
		s.remindOfAwakeLimit()
		if s.phase == running {
			s.awake.followCeiling()
		}
		s.rewriteIfDue()
		s.rebootIfAsked()
		s.restoreIfDue()
		s.pauseIfDue()
		s.checkpointIfDue()
	}
	return false
}

// drain stores the session because its host is stopping.
func (s *Session) drain() {
	s.repair()
	if s.phase == running && s.host.Context.Err() == nil {
		s.sleep(protocol.ReasonShutdown)
	}
}

// leaveIfUnused reports whether the Session is gone, as it is once it sleeps with no user or on a host that drains.
func (s *Session) leaveIfUnused() bool {
	s.usersMu.Lock()
	s.left = s.phase == gone || s.phase == asleep && (s.users == 0 || s.host.Draining())
	s.usersMu.Unlock()
	if s.left {
		s.retire(cluster.ErrMoved)
	}
	return s.left
}

// do has Run carry out a job. Once a job has begun, the caller waits for it
// whatever becomes of ctx: a move is never left half made.
func (s *Session) do(ctx context.Context, job func() error) error {
	result := make(chan error, 1)
	asCaller := func() {
		s.caller = ctx
		result <- job()
		s.caller = context.Background()
	}
	select {
	case s.jobs <- asCaller:
		return <-result
	case <-s.done:
		return ErrStale
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// doSettled is do for a job that begins with the machine repaired and nothing left to store.
func (s *Session) doSettled(ctx context.Context, job func() error) error {
	return s.do(ctx, func() error {
		if err := s.settle(); err != nil {
			return err
		}
		return job()
	})
}

func (s *Session) settle() error {
	if s.phase == stopped {
		if err := s.finishStoring(); err != nil {
			return err
		}
	}
	s.repair()
	// A lapsed lease gets time to be confirmed or lost, so that a request to
	// a host that merely stalled is served, or sent to the session's new host.
	for s.phase == running && !s.lease.Valid() && s.awake.awaitNewsOfLease() {
		s.repair()
	}
	if s.phase == running && s.awake.conn == nil {
		s.repair()
	}
	if s.phase == stopped {
		return s.host.Disk.Explain(s.unstoredErr)
	}
	return s.why
}

// repair brings the machine into line with what has happened to it, its link and its lease.
func (s *Session) repair() {
	var failure error
	switch {
	case s.phase == stopped && s.retry.due():
		_ = s.finishStoring() // logged, and tried again
	case !s.phase.hasMachine():
	case s.lease.Lost():
		s.log.Warn("another host has taken the session; ending its machine here")
		s.retire(ErrStale)
	case s.awake.machine.Err() != nil:
		failure = s.awake.machine.Err()
	case s.host.Context.Err() != nil: // Run ends the machine
	case !s.lease.Valid():
		failure = s.awake.awaitLease()
	case s.awake.followDisk():
		failure = s.awake.awaitRoom()
	default:
		s.awake.lapsedAt = time.Time{}
		failure = s.awake.runOn()
	}
	if failure != nil {
		s.crash(failure)
	}
}

// unavailable says why the guest cannot be reached.
func (s *Session) unavailable() error {
	now := s.Now()
	if s.phase == running && s.awake.diskWait != nil {
		return s.awake.diskWait
	}
	return cmp.Or(now.Gone, now.Ended, error(lease.ErrLapsed))
}

// stop halts the machine for good, ends its processes unless ending is empty, and calls store until that has put what
// is left in the bucket. A write of the record that seems to fail may yet go through, so there is no way back.
// The machine's files stay on this host until then.
func (s *Session) stop(as shown, ending protocol.Status, store func() error) error {
	s.awake.halt()
	s.mu.Change(func() {
		s.enter(stopped, as)
		if ending != "" {
			s.Processes.EndAll(ending)
		}
	})
	s.unstored = store
	return s.finishStoring()
}

func (s *Session) finishStoring() error {
	err := s.unstored()
	s.unstoredErr = err
	switch {
	case errors.Is(err, cluster.ErrMoved):
		s.retire(ErrStale)
	case err != nil:
		s.log.Error("cannot write the session's record; trying again", "error", err)
		s.retry.failed(2 * time.Second)
	case s.phase == gone: // a rollback retires the Session once it is stored
		s.move(gone, shown{})
	default:
		s.unstored = nil
		s.retry = backoff{}
		s.discardMachine()
		s.release(status{phase: asleep})
	}
	return err
}

func (s *Session) discardMachine() {
	if s.awake != nil {
		s.awake.discard()
	}
}

// retire gives up the session without storing anything. Its machine's files are left for the host to deal with.
func (s *Session) retire(why error) {
	if s.awake != nil {
		s.awake.halt()
		s.awake.handOver()
	}
	s.release(status{phase: gone, shown: s.shown, why: why})
}

// release gives up the lease, and with it what this host knew better than the record.
func (s *Session) release(next status) {
	s.checkpoints.Share() // any host can copy a session that sleeps
	if s.lease != nil {
		if err := s.lease.Release(); err != nil {
			s.log.Warn("cannot release the lease; it will run out", "error", err)
		}
	}
	s.mu.Change(func() {
		s.lease, s.awake = nil, nil
		s.why = cmp.Or(s.why, next.why)
		s.enter(next.phase, next.shown)
	})
}

// work bounds what Run does. While the guest is running, a lapse of the lease
// cuts it short.
func (s *Session) work() context.Context {
	if s.phase.hasMachine() && !s.awake.fence.Frozen() {
		return s.lease.Context()
	}
	return s.host.Context
}

// backoff spaces the attempts at a move that keeps failing.
type backoff struct {
	failures int
	at       time.Time
}

func (b *backoff) due() bool { return !time.Now().Before(b.at) }

func (b *backoff) failed(longest time.Duration) {
	b.at = time.Now().Add(min(time.Second<<min(b.failures, 10), longest))
	b.failures++
}
