//go:build linux

package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/checkpoint"
	"github.com/berth-sh/berth/vmhost/internal/leftover"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/secrets"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
	"github.com/berth-sh/berth/vmhost/internal/tenant"
	"github.com/berth-sh/berth/vmhost/internal/volume"
)

const unstorableFiles = "cannot store a machine's files; they stay in its folder, and the next start tries again"

var errLeftover = protocol.ErrStorageUnavailable.Errorf(
	"the session's newest files are still on their way from the vmhost's disk to the bucket; try again")

// storedFiles is the files of a machine that has ended, in the bucket. The zero value is none.
type storedFiles struct {
	files   snapshot.Ref
	volumes []stored.Mounted
}

func (f storedFiles) apply(r *record.Record, at time.Time) {
	if f.files != "" {
		r.SetFiles(f.files, f.volumes, at)
	}
}

// storeFiles puts what a folder has under a prefix, building on what the record names. If it is only a volume that
// cannot be stored, it returns the other files along with the error.
func (s *Session) storeFiles(
	ctx context.Context, f leftover.Folder, r record.Record, prefix string,
) (storedFiles, error) {
	rt, err := s.host.Runtimes.ForRescue(ctx, f.Origin)
	if err != nil {
		return storedFiles{}, err
	}
	spec := runtime.Spec{Dir: f.Dir, Shape: f.Origin.Shape, Mounts: volume.LeftIn(f.Volumes, f.Dir)}
	save := func(ctx context.Context, to runtime.PartWriter) error { return rt.SaveFiles(ctx, spec, to) }
	saved, err := s.checkpoints.SaveMachine(ctx, r, prefix, checkpoint.Machine{Save: save, MountsDir: f.Dir})
	if errors.Is(err, runtime.ErrNoFiles) {
		return storedFiles{}, nil
	}
	if errors.Is(err, runtime.ErrUnstorable) && len(f.Volumes) > 0 {
		volumes := r.Volumes
		f.Volumes, r.Volumes = nil, nil
		root, rootErr := s.storeFiles(ctx, f, r, prefix)
		return storedFiles{root.files, volumes}, cmp.Or(rootErr, err)
	}
	if err != nil {
		return storedFiles{}, fmt.Errorf("store the machine's files: %w", s.host.Disk.Explain(err))
	}
	return storedFiles{saved.Machine.Ref(), saved.Volumes}, nil
}

// awaitsLeftover reports whether this host has files of the session that it has yet to store.
func (s *Session) awaitsLeftover() bool { return len(s.host.Leftovers.Of(s.Tenant, s.ID)) > 0 }

// storeLeftovers deals with the folders that the session's earlier machines left on this host, as far as the bucket
// allows. Those that remain keep the session from waking here.
func (s *Session) storeLeftovers() {
	h := s.host
	for _, f := range h.Leftovers.Of(s.Tenant, s.ID) {
		err := s.storeLeftover(f)
		switch {
		case err == nil:
			h.Leftovers.Forget(f)
			f.Disown()
			if err := errors.Join(h.Sweep(f.Dir), os.RemoveAll(f.Dir)); err != nil {
				s.log.Error("cannot remove a machine's folder", "error", err)
			}
		case errors.Is(err, cluster.ErrMoved), errors.Is(err, bucket.ErrConflict): // another host is at work on it
		case transient(err):
			s.log.Warn("cannot store the files that a machine left; trying again", "error", err)
		default:
			s.log.Error(unstorableFiles, "folder", f.Dir, "error", errors.Join(err, f.MarkUnstored()))
			h.Leftovers.Forget(f)
		}
	}
}

func (s *Session) storeLeftover(f leftover.Folder) error {
	h := s.host
	current, err := h.Records.Get(h.Serving, s.Tenant, s.ID)
	if errors.Is(err, protocol.ErrSessionNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	fate := f.FateUnder(current)
	// After a reboot of the host, some of a disk's blocks may be older than others.
	whole := h.knowsDead(f.HostID) || f.Synced() || f.Origin.Platform.Isolation() == protocol.IsolationGVisor
	switch {
	case fate == leftover.Drop, tenant.Deleted(h.Tenants.Known(s.Tenant)) != nil:
		return nil
	case fate == leftover.GoOnFrom && whole:
		return s.goOnFrom(f, current)
	}
	return s.setAside(f, current)
}

// goOnFrom makes a folder's files the session's newest. The lease keeps other hosts from restoring it meanwhile.
func (s *Session) goOnFrom(f leftover.Folder, current record.Record) error {
	h := s.host
	next := current
	if current.HostID != "" {
		var err error
		if next, err = s.seized(current); err != nil {
			return err
		}
	}
	claimed, err := h.Leases.Claim(h.Serving, s.Tenant, s.ID, func() {})
	if err != nil {
		return err
	}
	defer func() { _ = claimed.Release() }() // or it runs out
	defer s.checkpoints.Share()

	_, _ = s.checkpoints.Manifest(h.Serving, current.Machine) // or nothing of it is reused
	files, incomplete := s.storeFiles(h.Serving, f, current, current.Prefix())
	if files.files == "" {
		return incomplete
	}
	if incomplete != nil {
		if err := f.MarkUnstored(); err != nil {
			return err
		}
	}
	files.apply(&next, time.Now())
	next.Seized = next.Seized && !h.knowsDead(f.HostID)
	next.Detail = fmt.Sprintf("its host %s stopped or was cut off, and has since stored its files", h.Name)
	written, err := h.Records.Swap(h.Serving, next)
	if err != nil {
		return err
	}
	s.log.Info("stored the files that the session's last machine left")
	s.announce(current, written)
	if written.AwaitsRestore() {
		_ = h.Records.AskToMove(h.Serving, written) // or its next use restores it
	}
	return incomplete
}

// setAside keeps a folder's files as a named snapshot, which shares nothing with what the session has become.
func (s *Session) setAside(f leftover.Folder, current record.Record) error {
	h := s.host
	defer s.checkpoints.Share()
	then := current
	then.Origin, then.Volumes, then.Generation = f.Origin, slices.Clone(f.Volumes), f.Generation
	then.Machine = ""
	for i, m := range then.Volumes {
		if !m.ReadOnly {
			then.Volumes[i].Data = ""
		}
	}
	kept := then.AsSnapshot()
	var err error
	if kept.Name, err = s.keptName(f.HostID, f.Epoch); err != nil {
		return err
	}
	files, err := s.storeFiles(h.Serving, f, then, kept.Prefix())
	if err != nil || files.files == "" {
		return err
	}
	kept.SetFiles(files.files, files.volumes)
	if err := s.checkReferences(kept); err != nil {
		return err
	}
	if err := s.keep(kept, current); err != nil {
		return err
	}
	s.log.Warn("the session has gone on without files that its machine left here; they are kept as a snapshot",
		"snapshot", kept.Name)
	return h.NoteKept(h.Serving, s.Tenant, s.ID, func(string) string { return kept.Name })
}

// checkReferences fails if a template or a volume of a deleted session has since been collected.
func (s *Session) checkReferences(kept record.Snapshot) error {
	vault, err := s.checkpoints.Vault(s.host.Serving)
	for _, ref := range kept.References() {
		if err == nil && strings.HasPrefix(string(ref), "tenants/") {
			_, err = vault.Load(s.host.Serving, ref)
		}
	}
	return err
}

// NoteKept changes a session's kept snapshot, and nothing else of its record: any host may be running it.
func (h *Host) NoteKept(ctx context.Context, tenant, id string, change func(name string) string) error {
	for range maxConflicts {
		r, err := h.Records.Get(ctx, tenant, id)
		name := change(r.KeptSnapshot)
		if err != nil || name == r.KeptSnapshot {
			return err
		}
		r.KeptSnapshot = name
		r, err = h.Records.Swap(ctx, r)
		if err == nil {
			_ = h.Directory.Publish(ctx, changeTo(r)) // or it shows after its host's next write
		}
		if !errors.Is(err, bucket.ErrConflict) {
			return err
		}
	}
	return bucket.ErrConflict
}

// keptName returns a name that is the same whenever one state is kept, and that no user can have taken.
func (s *Session) keptName(state ...any) (string, error) {
	vault, err := s.checkpoints.Vault(s.host.Context)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("kept-%x", vault.Derive(fmt.Sprintln("kept", s.ID, state))[:8]), nil
}

// keep adds a snapshot that nobody asked for, whatever the limit on their number. It can be repeated.
func (s *Session) keep(kept record.Snapshot, r record.Record) error {
	h := s.host
	vault, err := s.checkpoints.Vault(h.Context)
	if err != nil {
		return err
	}
	var set secrets.Set // those of a deleted session are gone
	if r.State != protocol.StateTerminated {
		if set, err = s.secretsOf(r); err != nil {
			return err
		}
	}
	set.SealSnapshot(vault, &kept)
	err = h.Records.AddSnapshot(h.Context, kept)
	if errors.Is(err, bucket.ErrConflict) {
		return nil
	}
	if err == nil {
		s.Audit.SetOwner(r.User())
		s.Audit.RecordOwn(protocol.AuditEvent{Kind: protocol.AuditSnapshot, Name: kept.Name})
	}
	return err
}
