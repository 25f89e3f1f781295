//go:build linux

package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// maxSnapshots bounds a tenant's named snapshots, which no quota of sessions counts.
const maxSnapshots = 5000

// Snapshot keeps the session as it is now under a name. Repeating a call with its idempotency key returns the first's.
func (s *Session) Snapshot(ctx context.Context, name, idempotencyKey string) (protocol.Snapshot, error) {
	h := s.host
	request := digest([]string{s.id, cmp.Or(idempotencyKey, rand.Text())})
	name = cmp.Or(name, "snap-"+request[:16])
	if err := protocol.CheckName("a snapshot's name", name); err != nil {
		return protocol.Snapshot{}, err
	}
	existing := func() (protocol.Snapshot, error) {
		first, err := h.Records.Snapshot(ctx, s.tenant, name)
		if err == nil && first.Request != request {
			return protocol.Snapshot{}, protocol.ErrNameTaken.Errorf("there is a snapshot %q already; delete it, or choose another name", name)
		}
		return first.View(), err
	}
	if first, err := existing(); !errors.Is(err, protocol.ErrSnapshotNotFound) {
		return first, err
	}
	// Calls that race may pass the limit a little.
	if names, err := h.Records.SnapshotNames(ctx, s.tenant, "", maxSnapshots); err != nil {
		return protocol.Snapshot{}, err
	} else if len(names) == maxSnapshots {
		return protocol.Snapshot{}, protocol.ErrLimitExceeded.Errorf("a tenant may have %d named snapshots; delete one first", maxSnapshots)
	}
	var view protocol.Snapshot
	err := s.do(ctx, func() error {
		captured, p, err := s.capture()
		if err != nil {
			return err
		}
		env, _ := json.Marshal(p.Env) // strings
		captured.Name, captured.Request = name, request
		captured.Env, view = s.vault.Seal(captured.Key(), env), captured.View()
		sealMasked(s.vault, &captured, p)
		inTime, cancel := context.WithTimeout(s.work(), max(h.CopyTimeout, h.Lease))
		defer cancel()
		return h.Records.AddSnapshot(inTime, captured)
	})
	if errors.Is(err, bucket.ErrConflict) {
		return existing()
	} else if err == nil {
		s.Note(ctx, protocol.AuditEvent{Kind: protocol.AuditSnapshot, Name: name})
	}
	return view, err
}

// named returns a snapshot if it is the principal's.
func (h *Host) named(ctx context.Context, p cluster.Principal, name string) (record.Snapshot, error) {
	found, err := h.Records.Snapshot(ctx, p.Tenant, name)
	if err == nil && p.Access(found.Session, found.User()) < cluster.AccessOwn {
		return record.Snapshot{}, record.SnapshotNotFound(name)
	}
	return found, err
}

// Snapshot returns one of the principal's named snapshots.
func (h *Host) Snapshot(ctx context.Context, p cluster.Principal, name string) (protocol.Snapshot, error) {
	found, err := h.named(ctx, p, name)
	return found.View(), err
}

// DeleteSnapshot forgets a snapshot. Sessions that were started from it keep what they need.
func (h *Host) DeleteSnapshot(ctx context.Context, p cluster.Principal, name string) error {
	_, err := h.named(ctx, p, name)
	if err != nil && (!p.Has(protocol.ScopeAdmin) || !errors.Is(err, protocol.ErrSnapshotDamaged)) {
		return err
	}
	return h.Records.RemoveSnapshot(ctx, p.Tenant, name)
}

// ListSnapshots returns a page of the principal's snapshots, only those of one session unless that is empty.
func (h *Host) ListSnapshots(ctx context.Context, p cluster.Principal, session, cursor string, limit int) (protocol.SnapshotList, error) {
	list := protocol.SnapshotList{Snapshots: []protocol.Snapshot{}}
	names, err := h.Records.SnapshotNames(ctx, p.Tenant, cursor, limit+1)
	if err != nil {
		return list, err
	}
	if len(names) > limit {
		names, list.NextCursor = names[:limit], names[limit-1]
	}
	found := make([]record.Snapshot, len(names))
	var group errgroup.Group
	group.SetLimit(16)
	for i, name := range names {
		group.Go(func() error {
			one, err := h.named(ctx, p, name)
			if err == nil {
				found[i] = one
			} else if errors.Is(err, protocol.ErrStorageUnavailable) || ctx.Err() != nil {
				return err
			}
			return nil
		})
	}
	err = group.Wait()
	for _, one := range found {
		if one.Name != "" && (session == "" || session == one.Session) {
			list.Snapshots = append(list.Snapshots, one.View())
		}
	}
	return list, err
}

// draftFromSnapshot gives a draft what a restored machine cannot change, and the snapshot's variables and limits as defaults.
func (h *Host) draftFromSnapshot(p cluster.Principal, d *draft) error {
	r := &d.record
	from, err := h.named(h.ctx, p, r.Snapshot)
	if err != nil {
		return err
	}
	for _, field := range limitFields {
		asked := field.of(&r.Limits)
		*asked = cmp.Or(*asked, *field.of(&from.Limits))
	}
	if shape := Shape(from.Limits); Shape(r.Limits) != shape {
		return protocol.ErrInvalidRequest.Errorf("a session has the vcpus, memory_mib and disk_mib of its snapshot: %d, %d and %d", shape.VCPUs, shape.MemoryMiB, shape.DiskMiB)
	}
	r.Rules.NoRoot, r.Rules.ReadOnlyRoot = r.Rules.NoRoot || from.Rules.NoRoot, r.Rules.ReadOnlyRoot || from.Rules.ReadOnlyRoot
	if files := r.Rules.Files; files.Writable == nil && files.Exportable == nil {
		r.Rules.Files = from.Rules.Files
	}
	vault, err := h.Snapshots.Tenant(h.ctx, p.Tenant)
	if err != nil {
		return err
	}
	plain, err := vault.Unseal(from.Key(), from.Env)
	if err != nil {
		return err
	}
	masked, err := maskedIn(vault, from)
	if err != nil {
		return err
	}
	d.private = d.private.inherit(masked)
	var env map[string]string
	err = json.Unmarshal(plain, &env)
	d.from, d.copied, d.private.Env = &from, time.Now(), merged(env, d.private.Env)
	return err
}

// Rollback makes the session what it was in one of its snapshots, paused and in a
// new generation. What it did since is gone. This Session is then done: open it again.
func (s *Session) Rollback(ctx context.Context, p cluster.Principal, name string) error {
	h := s.host
	return s.do(ctx, func() error {
		if err := cmp.Or(s.settle(), s.deleted(), s.checkCopyable()); err != nil {
			return err
		}
		to, err := h.named(ctx, p, name)
		if err != nil {
			return err
		} else if to.Session != s.id {
			return protocol.ErrConflict.Errorf("snapshot %q was taken of another session; create a session from it instead", name)
		}
		// Nothing is given up for a snapshot that cannot be read.
		_, machineErr := s.manifest(to.Machine)
		_, outputErr := s.manifest(to.MachineOutput)
		if err := cmp.Or(machineErr, outputErr, to.Origin.LoadsOn(h.Runtime.Platform())); err != nil {
			return err
		}
		if err := s.unlock(); err != nil {
			return err
		}
		// Its memory goes back too, to values that it may since have stopped masking.
		masked, err := maskedIn(s.vault, to)
		if err != nil {
			return err
		}
		// It may stay asleep, and its retention starts afresh.
		if err := s.remindOfRetention(record.Record{Tenant: s.tenant, ID: s.id, StoredAt: time.Now()}); err != nil {
			return err
		}
		back := passing{state: protocol.StatePaused, reason: protocol.ReasonRolledBack, detail: fmt.Sprintf("it is back at snapshot %s", name)}
		generation := s.record.Generation + 1
		rewind := func() error {
			return s.write(func(r *record.Record) error {
				current, err := unsealPrivate(s.vault, *r)
				if err != nil {
					return err
				}
				s.seal(r, current.inherit(masked))
				disown(r, back)
				r.Origin, r.Machine, r.MachineOutput, r.Output = to.Origin, to.Machine, to.MachineOutput, to.MachineOutput
				r.Generation, r.StoredAt, r.StoredBytes, r.Seen.Ports = generation, time.Now().UTC(), 0, nil
				return nil
			})
		}
		if s.machine == nil {
			if err = rewind(); err == nil {
				s.retire(errStale)
			}
			return err
		}
		s.farewell(h.ctx, false)
		s.stopMachine()
		s.change(func() { s.passing = passing{state: protocol.StatePausing, reason: protocol.ReasonRolledBack} })
		s.unfinished = func() error {
			err := rewind()
			if err == nil {
				s.retire(errStale)
			}
			return err
		}
		return s.finish()
	})
}
