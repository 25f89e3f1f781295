//go:build linux

package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/session"
)

// TakeSnapshot keeps a session as it is now under a name.
// Repeating a call with its idempotency key returns the first's.
func (h *Host) TakeSnapshot(
	ctx context.Context, s *session.Session, name, idempotencyKey string,
) (view protocol.Snapshot, err error) {
	request := session.Digest([]string{s.ID, cmp.Or(idempotencyKey, rand.Text())})
	name = cmp.Or(name, "snap-"+request[:16])
	if err := protocol.CheckName("a snapshot's name", name); err != nil {
		return view, err
	}
	existing := func() (protocol.Snapshot, error) {
		first, err := h.Records.Snapshot(ctx, s.Tenant, name)
		if err == nil && first.Request != request {
			return protocol.Snapshot{}, protocol.ErrNameTaken.Errorf(
				"there is a snapshot %q already; delete it, or choose another name", name)
		}
		return first.View(), err
	}
	if first, err := existing(); !errors.Is(err, protocol.ErrSnapshotNotFound) {
		return first, err
	}
	// Calls that race may pass the limit a little.
	names, err := h.Records.SnapshotNames(ctx, s.Tenant, "", record.MaxSnapshots)
	if err != nil {
		return view, err
	}
	if len(names) == record.MaxSnapshots {
		return view, protocol.ErrLimitExceeded.Errorf(
			"a tenant may have %d named snapshots; delete one first", record.MaxSnapshots)
	}
	anyRecord := func(record.Record) error { return nil }
	err = s.Copy(ctx, anyRecord, func(ctx context.Context, copied session.Copy) error {
		named := copied.Snapshot
		named.Name, named.Request = name, request
		copied.Secrets.SealSnapshot(copied.Vault, &named)
		view = named.View()
		ctx, cancel := context.WithTimeout(ctx, max(h.CopyTimeout, h.Lease))
		defer cancel()
		return h.Records.AddSnapshot(ctx, named)
	})
	if errors.Is(err, bucket.ErrConflict) {
		return existing()
	}
	if err == nil {
		s.Audit.Record(ctx, protocol.AuditEvent{Kind: protocol.AuditSnapshot, Name: name})
	}
	return view, err
}

// DeleteSnapshot forgets a snapshot. Sessions that were started from it keep what they need.
func (h *Host) DeleteSnapshot(ctx context.Context, p cluster.Principal, name string) error {
	found, err := h.Records.SnapshotOf(ctx, p, name)
	if err != nil && (!p.Has(protocol.ScopeAdmin) || !errors.Is(err, protocol.ErrSnapshotDamaged)) {
		return err
	}
	h.Disk.MakeRoom()
	if err := h.Records.RemoveSnapshot(ctx, p.Tenant, name); err != nil || found.Request != "" {
		return err
	}
	// Nobody asked for it, so its session may point at it. One that goes on doing so does no harm.
	_ = h.NoteKept(ctx, p.Tenant, found.Session, func(kept string) string {
		if kept == name {
			return ""
		}
		return kept
	})
	return nil
}

// ListSnapshots returns a page of the principal's snapshots, only those of one session unless that is empty.
func (h *Host) ListSnapshots(
	ctx context.Context, p cluster.Principal, sessionID, cursor string, limit int,
) (protocol.SnapshotList, error) {
	list := protocol.SnapshotList{Snapshots: []protocol.Snapshot{}}
	names, err := h.Records.SnapshotNames(ctx, p.Tenant, cursor, limit+1)
	if err != nil {
		return list, err
	}
	if len(names) > limit {
		names = names[:limit]
		list.NextCursor = names[limit-1]
	}
	found := make([]record.Snapshot, len(names))
	var group errgroup.Group
	group.SetLimit(16)
	for i, name := range names {
		group.Go(func() error {
			one, err := h.Records.SnapshotOf(ctx, p, name)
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
		if one.Name != "" && (sessionID == "" || sessionID == one.Session) {
			list.Snapshots = append(list.Snapshots, one.View())
		}
	}
	return list, err
}
