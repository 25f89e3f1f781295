//go:build linux

package session

import (
	"context"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/secrets"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// Copy is a session at one instant, from which forks and named snapshots are made.
type Copy struct {
	Snapshot record.Snapshot // with no name
	Secrets  secrets.Set
	Vault    *snapshot.Vault
}

// Copy stores the session as it is now, unless check refuses its record, and calls use before anything else
// happens to it. From then on only collection deletes what the session has stored. The machine, if any, runs on.
func (s *Session) Copy(
	ctx context.Context, check func(record.Record) error, use func(context.Context, Copy) error,
) error {
	return s.doSettled(ctx, func() (err error) {
		if err := check(s.record); err != nil {
			return err
		}
		if err := s.Now().Ended; err != nil {
			return err
		}
		if err := checkCopyable(s.record); err != nil {
			return err
		}
		if s.phase == running {
			err = s.checkpointNow(func(r *record.Record) { r.Shared = true })
		}
		if err == nil {
			err = s.share()
		}
		if err != nil {
			return err
		}
		copied := Copy{Snapshot: s.record.AsSnapshot()}
		if copied.Secrets, err = s.secretsOf(s.record); err != nil {
			return err
		}
		if copied.Vault, err = s.checkpoints.Vault(s.host.Context); err != nil {
			return err
		}
		return use(s.work(), copied)
	})
}

// share comes before anything else names what the session has stored.
func (s *Session) share() error {
	s.checkpoints.Share()
	if s.record.Shared {
		return nil
	}
	return s.write(func(r *record.Record) error {
		r.Shared = true
		return nil
	})
}

func checkCopyable(r record.Record) error {
	switch {
	case r.Ephemeral:
		return protocol.ErrConflict.Errorf("an ephemeral session has no forks or snapshots")
	case r.WritesVolume():
		return protocol.ErrVolumeInUse.Errorf("a session with a writable volume cannot be forked, " +
			"snapshotted or rolled back: there is only one of the volume")
	}
	return nil
}

// Rollback makes the session what it was in one of its snapshots, paused and in a
// new generation. What it did since is gone. This Session is then done: open it again.
func (s *Session) Rollback(ctx context.Context, p cluster.Principal, name string) error {
	h := s.host
	return s.doSettled(ctx, func() error {
		if err := s.Now().Deleted(); err != nil {
			return err
		}
		if err := checkCopyable(s.record); err != nil {
			return err
		}
		to, err := h.Records.SnapshotOf(ctx, p, name)
		if err != nil {
			return err
		}
		goBack, err := s.planRollback(to)
		if err != nil {
			return err
		}
		store := func() error {
			err := s.write(goBack)
			if err == nil {
				s.discardMachine()
				s.retire(ErrStale)
			}
			return err
		}
		if s.phase != running {
			return store()
		}
		s.awake.lastReport(h.Context, false, holdTimeout)
		return s.stop(shown{state: protocol.StatePausing, reason: protocol.ReasonRolledBack}, "", store)
	})
}

// planRollback returns the edit that takes the record back. Nothing is given up for a snapshot that cannot be read.
func (s *Session) planRollback(to record.Snapshot) (edit func(*record.Record) error, err error) {
	h := s.host
	if to.Session != s.ID {
		return nil, protocol.ErrConflict.Errorf(
			"snapshot %q was taken of another session; create a session from it instead", to.Name)
	}
	for _, ref := range []snapshot.Ref{to.Machine, to.MachineOutput, to.Files} {
		if _, err := s.checkpoints.Manifest(h.Context, ref); err != nil {
			return nil, err
		}
	}
	if _, err := h.Runtimes.ForStored(h.Context, to.Origin, to.Files != ""); err != nil {
		return nil, err
	}
	if size := to.Origin.Shape; size != policy.Shape(s.record.Limits) {
		if _, err := h.Policies.Of(s.Tenant).Limits(size.In(protocol.Limits{})); err != nil {
			return nil, err
		}
	}
	vault, err := s.checkpoints.Vault(h.Context)
	if err != nil {
		return nil, err
	}
	// Its memory goes back too, to values that it may since have stopped masking.
	masked, err := secrets.MaskedIn(vault, to)
	if err != nil {
		return nil, err
	}
	// It may stay asleep, and its retention starts afresh.
	if err := h.remindOfRetention(s.record, time.Now()); err != nil {
		return nil, err
	}
	generation := s.record.Generation + 1
	return func(r *record.Record) error {
		current, err := secrets.Unseal(vault, *r)
		if err != nil {
			return err
		}
		current.Inherit(masked).Seal(vault, r)
		r.Disown(protocol.StatePaused, protocol.ReasonRolledBack, "it is back at snapshot "+to.Name)
		r.GoBackTo(to, time.Now().UTC())
		r.Limits = to.Origin.Shape.In(r.Limits)
		r.Generation = generation
		r.StoredBytes, r.Seen.Ports = 0, nil
		return nil
	}, nil
}
