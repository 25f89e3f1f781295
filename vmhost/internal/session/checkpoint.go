//go:build linux

package session

import (
	"context"
	"fmt"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/checkpoint"
	"github.com/berth-sh/berth/vmhost/internal/process"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// pending is a checkpoint that is on the host's disk, and not yet in the record. While there is one, the
// guest is not stopped for another.
type pending struct {
	machine   runtime.Checkpoint
	processes *process.Capture
	at        time.Time
	upload    *upload // nil between attempts
}

// upload is one attempt to store a pending checkpoint, behind the running guest.
type upload struct {
	cancel context.CancelFunc
	done   chan struct{}
	// These are set before done is closed.
	saved checkpoint.Saved
	err   error
}

var errStalled = protocol.ErrStorageUnavailable.Errorf("the bucket is slow to answer, or does not")

// checkpointIfDue takes the next step in storing a session that runs on.
func (s *Session) checkpointIfDue() {
	if s.phase != running || s.host.Draining() {
		return
	}
	a := s.awake
	var err error
	switch {
	case a.pending != nil && a.pending.upload != nil:
		err = s.finishUpload()
	case !a.storeRetry.due():
	case a.pending != nil:
		s.startUpload()
	case a.checkpointDue():
		if err = s.takeCheckpoint(); err == nil {
			s.startUpload()
		}
	}
	if err != nil && s.phase == running {
		s.log.Warn("cannot checkpoint the session; trying again later", "error", err)
		a.storeRetry.failed(30 * time.Second)
		a.noteStoreFailure(s.host.Disk.Explain(err))
	}
}

func (a *awake) checkpointDue() bool {
	s := a.s
	if a.conn == nil || s.record.Ephemeral {
		return false
	}
	if !a.conn.Link.CanHold() && (s.Files.Busy() || s.Ports.Busy() || a.egress.Traffic().Open > 0) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return a.schedule.Due(time.Now(), checkpoint.Need{
		Wrote: !a.writes.uncopiedSince.IsZero(), Worked: a.idleRule().workedSince(a.schedule.Last),
		Interval: s.record.CheckpointInterval.Std(), Within: s.host.SaveWithin,
	})
}

// takeCheckpoint replaces the pending checkpoint. The guest stands still only while it is copied to the host's disk.
func (s *Session) takeCheckpoint() error {
	a, h := s.awake, s.host
	a.dropPending()
	room := a.machine.Room()
	if err := h.Disk.RoomAboveHalfReserve(max(room.ToSave, room.Files-room.Copies)); err != nil {
		return err
	}
	if err := a.machine.PrepareCheckpoint(s.work()); err != nil {
		return err
	}
	if a.lastReport(h.Context, true, h.HangTimeout) {
		_ = a.poll(s.work(), a.conn) // so that what the flush wrote calls for no further checkpoint
	}

	s.move(checkpointing, s.shown)
	began := time.Now()
	copied, err := a.copyMachine()
	s.move(running, s.shown)
	s.repair()
	if s.phase != running {
		return s.unavailable()
	}
	a.schedule = checkpoint.Schedule{Last: began, Stall: time.Since(began)}
	if copied {
		telemetry.Observe("stall", a.schedule.Stall)
		s.log.Debug("checkpoint taken", "stall", a.schedule.Stall.Round(time.Millisecond))
	}
	return err
}

// copyMachine leaves the guest for repair to thaw.
func (a *awake) copyMachine() (copied bool, err error) {
	s := a.s
	if err := a.holdLink(s.host.HangTimeout); err != nil {
		a.conn.Fail(err)
		return false, err
	}
	taken := &pending{processes: s.Processes.Capture(), at: time.Now()}
	if err := a.fence.Freeze(); err != nil {
		return false, err
	}
	if taken.machine, err = a.machine.Checkpoint(s.host.Context); err != nil {
		return false, err
	}
	a.pending = taken
	s.mu.Lock()
	defer s.mu.Unlock()
	a.writes.copied()
	return true, nil
}

func (s *Session) startUpload() {
	a, p, r := s.awake, s.awake.pending, s.record
	ctx, cancel := context.WithCancel(bucket.OnStall(s.host.Context, a.noteStall))
	u := &upload{cancel: cancel, done: make(chan struct{})}
	p.upload = u
	from := checkpoint.Machine{Save: p.machine.Save, MountsDir: p.machine.MountsDir(), Agent: a.agentVersion}
	go func() {
		defer stream.Signal(s.news)
		defer close(u.done)
		defer cancel()
		u.saved, u.err = s.checkpoints.Save(ctx, r, from, p.processes.Save)
	}()
}

// finishUpload does nothing while the upload is under way.
func (s *Session) finishUpload() error {
	select {
	case <-s.awake.pending.upload.done:
		return s.awaitUpload(func(*record.Record) {})
	default:
		return nil
	}
}

// awaitUpload makes the record name the pending checkpoint, with edit applied.
func (s *Session) awaitUpload(edit func(*record.Record)) error {
	a, p := s.awake, s.awake.pending
	u := p.upload
	<-u.done
	p.upload = nil
	err := u.err
	if err == nil {
		stall := time.AfterFunc(bucket.StallAfter, a.noteStall)
		err = s.commit(u.saved, p.at, edit)
		stall.Stop()
	}
	if err != nil {
		if !transient(s.host.Disk.Explain(err)) { // the copy itself may be at fault
			a.dropPending()
		}
		return fmt.Errorf("store session %s: %w", s.ID, err)
	}
	s.mu.Change(func() {
		a.writes.stored()
		a.storeFailure = nil
	})
	a.dropPending()
	a.storeRetry = backoff{}
	a.unsavableAt = time.Time{}
	telemetry.Observe("checkpoint", time.Since(p.at))
	s.Audit.Record(s.caller, protocol.AuditEvent{Kind: protocol.AuditCheckpoint, Bytes: u.saved.Added})
	return nil
}

// checkpointNow stores the machine as it is now, with edit applied to the record. The guest runs meanwhile.
func (s *Session) checkpointNow(edit func(*record.Record)) error {
	if err := s.takeCheckpoint(); err != nil {
		return err
	}
	s.startUpload()
	return s.awaitUpload(edit)
}

// stopUpload keeps the pending checkpoint, and what has been uploaded of it.
func (a *awake) stopUpload() {
	if a.pending == nil || a.pending.upload == nil {
		return
	}
	a.pending.upload.cancel()
	<-a.pending.upload.done
	a.pending.upload = nil
}

func (a *awake) dropPending() {
	if a.pending == nil {
		return
	}
	a.stopUpload()
	a.pending.machine.Discard()
	a.pending = nil
	a.s.mu.Lock()
	defer a.s.mu.Unlock()
	a.writes.copyDropped()
}

func (a *awake) noteStall() { a.noteStoreFailure(errStalled) }

func (a *awake) noteStoreFailure(err error) { a.s.mu.Change(func() { a.storeFailure = err }) }

// commit writes the record that names a checkpoint, and only then lets the last one go.
func (s *Session) commit(saved checkpoint.Saved, at time.Time, edit func(*record.Record)) error {
	return s.supersede(func(r *record.Record) {
		saved.Apply(r, at)
		edit(r)
	})
}

// supersede is write for an edit that names what has just been stored.
func (s *Session) supersede(edit func(*record.Record)) error {
	err := s.write(func(r *record.Record) error {
		edit(r)
		return nil
	})
	if err == nil {
		s.checkpoints.Supersede(s.host.Context, s.record)
	}
	return err
}
