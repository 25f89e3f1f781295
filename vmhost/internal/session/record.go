//go:build linux

package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/process"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/secrets"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// maxConflicts is how often a write of the record is tried again after others have written it.
const maxConflicts = 8

// Refresh reads the record, unless this host runs the session. It reports [cluster.ErrMoved]
// if another does, and marks the session crashed if its host has vanished.
func (s *Session) Refresh(ctx context.Context) error {
	s.mu.Lock()
	runsHere := s.lease != nil && s.record.ID != ""
	s.mu.Unlock()
	if runsHere {
		return nil
	}
	return s.do(ctx, func() error {
		defer s.expireIfDue()
		return s.refresh()
	})
}

func (s *Session) refresh() error {
	if s.phase != asleep {
		return s.why
	}
	s.storeLeftovers()
	current, err := s.host.Records.Get(s.host.Context, s.Tenant, s.ID)
	if err != nil {
		return err
	}
	if s.Processes.List() != nil && !s.record.SameMachine(current) {
		s.retire(ErrStale)
		return ErrStale
	}
	if current.HostID != "" {
		return s.seize(current)
	}
	s.adopt(current)
	return nil
}

// recheck notices that another host has changed a session that someone follows here.
func (s *Session) recheck() {
	if s.phase != asleep || s.record.ID == "" {
		return
	}
	routes, err := s.host.Directory.Lookup(s.host.Context, s.ID)
	if err != nil || routes[0].Change.Revision <= s.record.Revision {
		return
	}
	if errors.Is(s.refresh(), cluster.ErrMoved) {
		s.retire(ErrStale)
	}
}

// knowsDead reports whether a host's machines are sure to have ended, unless this Session has one.
func (h *Host) knowsDead(hostID string) bool {
	return hostID == h.ID || slices.Contains(h.PastIDs, hostID)
}

// seized returns a record as it is without its host, once that is known to be gone or has kept silent.
func (s *Session) seized(current record.Record) (record.Record, error) {
	h := s.host
	knownDead := h.knowsDead(current.HostID)
	if knownDead {
		_ = h.Directory.Release(h.Context, s.ID, current.HostID) // or it runs out
	} else if err := h.Leases.AwaitSilence(h.Context, s.ID, current.HostID); err != nil {
		return current, err
	}
	next := current
	next.Epoch++
	next.Seized = !knownDead
	detail := fmt.Sprintf("its host %s went away without storing it", current.Host)
	next.Disown(protocol.StateCrashed, protocol.ReasonHostLost, detail)
	return next, nil
}

// seize takes a record from a host that no longer runs it.
func (s *Session) seize(current record.Record) error {
	h := s.host
	next, err := s.seized(current)
	if err != nil {
		return err
	}
	h.Disk.MakeRoom()
	neverRan := current.HostID == h.ID && !s.awaitsLeftover()
	if neverRan && current.Machine != "" && current.Reason != protocol.ReasonRestored {
		// A wake here failed though its write went through. The guest never ran.
		next.Disown(protocol.StatePaused, protocol.ReasonIdle, "")
	}
	written, err := h.Records.Swap(h.Context, next)
	if errors.Is(err, bucket.ErrConflict) {
		return ErrStale
	}
	if err != nil {
		return err
	}
	s.log.Warn("took the session from a host that is gone", "host", current.Host, "state", written.State)
	s.publish(current, written)
	return nil
}

// write applies edit to the record. The edit may run more than once. It reports
// [ErrStale] if another host has woken or deleted the session meanwhile.
func (s *Session) write(edit func(*record.Record) error) error {
	ctx, h := s.work(), s.host
	current := s.record
	for conflicts := 0; ; conflicts++ {
		if s.awake != nil {
			s.awake.addNews(&current)
		}
		if err := edit(&current); err != nil {
			return err
		}
		written, err := h.Records.Swap(ctx, current)
		if err == nil {
			s.inDoubt = false
			s.publish(s.record, written)
			return nil
		}
		if !errors.Is(err, bucket.ErrConflict) {
			return err
		}
		if conflicts == maxConflicts {
			return protocol.ErrUnavailable.Errorf("others keep changing the session")
		}
		// Either an earlier write of ours went through unseen, or someone else has written.
		current, err = h.Records.Get(ctx, s.Tenant, s.ID)
		holdsLease := s.record.HostID == h.ID && s.lease != nil && s.lease.Valid()
		if errors.Is(err, protocol.ErrSnapshotDamaged) && holdsLease {
			// No other host can have taken over, so the truth is here, and so is the newest copy of the user's files.
			s.log.Error("replacing the record of a session that runs here", "error", err)
			current = s.record.InPlaceOf(current)
			continue
		}
		erased := errors.Is(err, protocol.ErrSessionNotFound)
		if err != nil && !erased {
			return err
		}
		if erased || current.HostID != h.ID && s.record.OvertakenBy(current) {
			s.retire(ErrStale)
			return ErrStale
		}
		// What this host enforces is what it knows, so a change that was reported as failed is undone.
		if s.record.HostID == h.ID && current.HostID == h.ID {
			current = s.record.Over(current)
		}
	}
}

// rewriteIfDue brings the bucket's record of a running session and this host's together again.
func (s *Session) rewriteIfDue() {
	if s.phase != running || !s.rewriteRetry.due() || !s.lease.Valid() {
		return
	}
	s.mu.Lock()
	behind := s.published > s.record.Revision
	s.published = 0
	s.mu.Unlock()
	if !behind && !s.inDoubt {
		return
	}
	if err := s.write(func(*record.Record) error { return nil }); err != nil {
		s.rewriteRetry.failed(5 * time.Second)
	}
}

// change is write for a caller who is told whether it has worked.
func (s *Session) change(edit func(*record.Record) error) error {
	err := s.write(edit)
	s.inDoubt = s.inDoubt || err != nil && transient(err)
	return err
}

func (s *Session) adopt(current record.Record) {
	if current.Revision != s.record.Revision {
		s.Audit.SetOwner(current.User())
		s.mu.Change(func() { s.record = current })
	}
}

// publish follows each write of the record that this Session goes on from.
func (s *Session) publish(before, r record.Record) {
	s.adopt(r)
	s.announce(before, r)
	// A marker that cannot be removed goes when the host does.
	if marker := s.marker; r.HostID == "" && marker.Key != "" {
		s.marker = record.Marker{}
		s.unmarking.Go(func() { _ = s.host.Records.Unmark(s.host.Context, marker) })
	}
}

// announce tells the audit trail of a write, and the gateways, whose parked sockets wait.
func (s *Session) announce(before, r record.Record) {
	s.Audit.SetOwner(r.User())
	if before.ID != "" && (before.State != r.State || before.Generation != r.Generation) {
		event := protocol.AuditEvent{Kind: protocol.AuditState, State: r.State, Reason: r.Reason, Detail: r.Detail}
		s.Audit.Record(s.caller, event)
	}
	if err := s.host.Directory.Publish(s.work(), changeTo(r)); err != nil {
		s.log.Warn("cannot publish a change", "error", err)
	}
}

func changeTo(r record.Record) directory.Change {
	return directory.Change{Session: r.ID, Revision: r.Revision, Host: r.LastHostID, Kind: r.Origin.Platform.String()}
}

// secretsOf returns what a record holds sealed or, while the session is awake, what that has become.
func (s *Session) secretsOf(r record.Record) (secrets.Set, error) {
	if s.awake != nil {
		return s.awake.currentSecrets(), nil
	}
	vault, err := s.checkpoints.Vault(s.host.Context)
	if err != nil {
		return secrets.Set{}, err
	}
	return secrets.Unseal(vault, r)
}

// loadProcesses reads the processes of a stored session, once.
func (s *Session) loadProcesses() error {
	if s.Processes.List() != nil {
		return nil
	}
	if s.record.Purged {
		return protocol.ErrSessionDeleted.Errorf("the session was deleted, and its output is no longer retained")
	}
	output := s.record.Output
	list, readErr := s.readProcesses(output, s.record.Limits)
	if readErr != nil {
		// Another host may have paused the session since, and deleted this output.
		if err := s.refresh(); err != nil {
			return err
		}
		if s.record.Output != output {
			return ErrStale
		}
		return readErr
	}
	if ending := endingOf(s.record.State); ending != "" {
		list.End(ending)
	}
	s.mu.Change(func() { s.Processes.SetList(list) })
	return nil
}

func (s *Session) readProcesses(output snapshot.Ref, limits protocol.Limits) (*process.List, error) {
	manifest, err := s.checkpoints.Manifest(s.host.Context, output)
	if err != nil {
		return nil, err
	}
	return s.Processes.Read(manifest, limits)
}
