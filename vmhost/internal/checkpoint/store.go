// Package checkpoint puts a machine and its processes in the bucket, for a pause or while it runs on,
// and deletes what that replaces. It writes no record: until one names them, nothing has changed.
package checkpoint

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// A session's machine is stored apart from its output and its volumes, which outlive it.
// These are under the record's prefix.
const (
	MachineFolder = "machine/"
	OutputFolder  = "output/"
	volumesFolder = "volumes/"
)

// Store holds the checkpoints of one session. Supersede must not run beside a save.
type Store struct {
	snapshots *snapshot.Store
	tenant    string
	log       *slog.Logger
	deleting  sync.WaitGroup

	mu    sync.Mutex
	named map[snapshot.Ref]*snapshot.Manifest // those of the record that have been loaded
	// attempts are what has been written since the record last changed. The next one reuses their uploads.
	attempts []attempt
	// private is the objects that only this session's record can name, even if the session is shared.
	private map[string]bool
}

// attempt is one snapshot's writer, which has stopped.
type attempt struct {
	prefix    string
	uploaded  *snapshot.Manifest
	committed *snapshot.Manifest // nil if it failed
}

// NewStore returns the store of one of a tenant's sessions.
func NewStore(snapshots *snapshot.Store, tenant string, log *slog.Logger) *Store {
	return &Store{
		snapshots: snapshots, tenant: tenant, log: log,
		named: map[snapshot.Ref]*snapshot.Manifest{}, private: map[string]bool{},
	}
}

// Vault returns the tenant's key.
func (s *Store) Vault(ctx context.Context) (*snapshot.Vault, error) {
	return s.snapshots.Tenant(ctx, s.tenant)
}

func (s *Store) loaded(ref snapshot.Ref) *snapshot.Manifest {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.named[ref]
}

// Manifest loads one of the record's manifests, on which the next checkpoint then builds. An empty ref gives nil.
func (s *Store) Manifest(ctx context.Context, ref snapshot.Ref) (*snapshot.Manifest, error) {
	if m := s.loaded(ref); ref == "" || m != nil {
		return m, nil
	}
	vault, err := s.Vault(ctx)
	if err != nil {
		return nil, err
	}
	m, err := vault.Load(ctx, ref)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.named[ref] = m
	return m, nil
}

// write has fill commit one snapshot. Whatever it uploads is kept for the next, even after a failure.
func (s *Store) write(
	ctx context.Context, prefix string, parent *snapshot.Manifest,
	fill func(*snapshot.Writer) (*snapshot.Manifest, error),
) (_ *snapshot.Manifest, added int64, _ error) {
	vault, err := s.Vault(ctx)
	if err != nil {
		return nil, 0, err
	}
	writer := vault.NewWriter(ctx, prefix, append(s.uploadedUnder(prefix), parent)...)
	committed, err := fill(writer)
	uploaded := writer.Suspend()

	s.mu.Lock()
	defer s.mu.Unlock()
	if uploaded != nil {
		s.attempts = append(s.attempts, attempt{prefix, uploaded, committed})
	}
	for _, object := range writer.Written() {
		s.private[object] = true
	}
	return committed, writer.Added(), err
}

func (s *Store) uploadedUnder(prefix string) (uploaded []*snapshot.Manifest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, earlier := range s.attempts {
		if earlier.prefix == prefix {
			uploaded = append(uploaded, earlier.uploaded)
		}
	}
	return uploaded
}

// Supersede follows a write of the record, and deletes what it does not name of the earlier checkpoints and
// attempts. That is safe at any later time: a snapshot only reuses packs of the record it follows, so none that is
// dropped here is ever named again. What others may name is left to collection.
func (s *Store) Supersede(ctx context.Context, r record.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	refs := r.References()
	var dropped []*snapshot.Manifest
	for _, a := range s.attempts {
		if a.committed != nil && slices.Contains(refs, a.committed.Ref()) {
			s.named[a.committed.Ref()] = a.committed
		} else {
			dropped = append(dropped, a.uploaded)
		}
	}
	s.attempts = nil
	for ref, m := range s.named {
		if !slices.Contains(refs, ref) {
			dropped = append(dropped, m)
			delete(s.named, ref)
		}
	}
	kept := slices.Collect(maps.Values(s.named))
	private := s.private
	s.private = stillUsed(private, kept)

	mine := func(object string) bool {
		folder, under := strings.CutPrefix(object, r.Prefix())
		return private[object] || under && !r.Shared && !strings.HasPrefix(folder, volumesFolder)
	}
	s.deleting.Go(func() {
		for _, m := range dropped {
			if err := m.Retire(ctx, mine, kept...); err != nil {
				s.log.Warn("cannot delete an old snapshot", "manifest", m.Ref(), "error", err)
			}
		}
	})
}

func stillUsed(objects map[string]bool, by []*snapshot.Manifest) map[string]bool {
	used := maps.Clone(objects)
	maps.DeleteFunc(used, func(object string, _ bool) bool {
		uses := func(m *snapshot.Manifest) bool { return string(m.Ref()) == object || m.Packs[object] > 0 }
		return !slices.ContainsFunc(by, uses)
	})
	return used
}

// Share says that others may come to name all that has been written so far.
func (s *Store) Share() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.private = map[string]bool{}
	s.attempts = nil
}

// Wait returns when all that was to be deleted has been.
func (s *Store) Wait() { s.deleting.Wait() }
