//go:build linux

package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

const (
	// holdGrace is how long a pause that was asked for lets requests under way finish.
	holdGrace = time.Second
	// pauseGrace is how long such a pause makes new input wait before giving way
	// to it. Without that, a busy session could never be paused.
	pauseGrace = 5 * time.Second
)

var errGaveWay = protocol.ErrInterrupted.Errorf("input arrived before the pause was stored, so the session stays awake")

// Pause stores the session and ends its machine. It returns the session as it was once stored.
func (s *Session) Pause(ctx context.Context) (view protocol.Session, err error) {
	err = s.do(ctx, func() error {
		if err := s.settle(); err != nil {
			return err
		}
		err := s.Ended()
		if s.machine != nil && s.record.Ephemeral {
			err = protocol.ErrConflict.Errorf("an ephemeral session is never stored; delete it instead")
		} else if s.machine != nil {
			err = s.pause(protocol.ReasonRequested)
		}
		view = s.View()
		return err
	})
	return view, err
}

// pauseIfDue pauses a session that is idle, is owed a pause that failed, or whose host is stopping.
func (s *Session) pauseIfDue() {
	if s.machine == nil || time.Now().Before(s.retryAt) {
		return
	}
	s.mu.Lock()
	reason := s.pauseOwed
	if s.host.draining() {
		reason = protocol.ReasonShutdown
	} else if reason == "" && s.isIdle() {
		// From here on input finds the session pausing, and calls the pause off.
		reason, s.passing = protocol.ReasonIdle, passing{state: protocol.StatePausing, reason: protocol.ReasonIdle}
	}
	s.mu.Unlock()
	if reason != "" && s.record.Ephemeral {
		_ = s.terminate(reason) // logged, and tried again
	} else if reason != "" {
		_ = s.pause(reason) // logged, and tried again
	}
}

func (s *Session) pause(reason protocol.Reason) error {
	began := time.Now()
	ctx, cancel := context.WithCancelCause(s.host.ctx)
	defer cancel(nil)
	s.change(func() {
		s.passing = passing{state: protocol.StatePausing, reason: reason}
		switch reason {
		case protocol.ReasonIdle:
			s.giveWay = func() { cancel(errGaveWay) }
		case protocol.ReasonRequested:
			s.giveWay = sync.OnceFunc(func() { time.AfterFunc(pauseGrace, func() { cancel(errGaveWay) }) })
		}
		if s.waiting > 0 && s.giveWay != nil {
			s.giveWay()
		}
	})
	s.awaitHolds()
	if err := s.freeze(); err != nil {
		s.crashWith(err)
		return s.unavailable()
	}
	stored, err := s.store(ctx)
	if err != nil {
		return s.carryOn(reason, err)
	}

	// A write of the record that seems to fail may yet go through, and let another
	// host wake the session. So from here there is no way back to this machine.
	s.stopMachine()
	s.unfinished = func() error {
		err := s.write(func(r *record.Record) error {
			disown(r, passing{state: protocol.StatePaused, reason: reason})
			r.Machine, r.MachineOutput, r.Output = stored.machine.Ref(), stored.output.Ref(), stored.output.Ref()
			r.StoredAt, r.StoredBytes = began.UTC(), stored.added
			return nil
		})
		if err == nil {
			s.supersede(stored.machine, stored.output)
			s.log.Info("session paused", "reason", reason, "stored_bytes", stored.added, "took", time.Since(began).Round(time.Millisecond))
		}
		return err
	}
	return s.finish()
}

func (s *Session) awaitHolds() {
	grace := time.After(holdGrace)
	for {
		s.mu.Lock()
		holding := s.holding
		s.mu.Unlock()
		if holding == 0 {
			return
		}
		select {
		case <-s.nudge:
		case <-grace:
			return
		}
	}
}

// machineMeta describes the snapshot of a machine, so that it stands without its record.
type machineMeta struct {
	Origin template.Origin `json:"origin"`
	Agent  int             `json:"agent"`
}

type storedPause struct {
	machine, output *snapshot.Manifest
	added           int64
}

// store puts the frozen machine and its processes in the bucket, or nothing.
func (s *Session) store(ctx context.Context) (stored storedPause, err error) {
	group, groupCtx := errgroup.WithContext(ctx)
	machine := s.vault.NewWriter(groupCtx, s.record.Prefix()+machineFolder, s.manifests[s.record.Machine])
	output := s.outputWriter(groupCtx)
	group.Go(func() (err error) {
		if err = s.base.Save(groupCtx, s.machine, s.dir, machine); err == nil {
			stored.machine, err = machine.Commit(machineMeta{s.record.Origin, s.agentVersion})
		}
		return err
	})
	group.Go(func() (err error) {
		stored.output, err = s.saveTable(groupCtx, output)
		return err
	})
	err = group.Wait()
	s.mu.Lock()
	s.giveWay = nil
	s.mu.Unlock()
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		s.host.running.Go(machine.Abort)
		s.host.running.Go(output.Abort)
		return stored, err
	}
	stored.added = machine.Added() + output.Added()
	return stored, nil
}

// carryOn lets the machine run again after a pause that stored nothing.
func (s *Session) carryOn(reason protocol.Reason, err error) error {
	var next passing
	if !errors.Is(err, errGaveWay) {
		s.log.Error("cannot pause the session; it stays awake, and the pause will be tried again", "error", err)
		next = passing{protocol.StateRunning, protocol.ReasonPauseFailed, protocol.AsProblem(err).Detail}
		s.backOff(time.Second, 30*time.Second)
	}
	s.change(func() {
		if s.passing = next; reason == protocol.ReasonRequested && next.state != "" {
			s.pauseOwed = reason
		}
	})
	s.repair()
	if s.machine == nil {
		return s.unavailable()
	}
	return fmt.Errorf("pause session %s: %w", s.id, err)
}
