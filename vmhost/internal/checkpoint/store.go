// Package checkpoint puts a frozen machine and its processes in the bucket, for a pause or while it
// runs on, and deletes what that replaces. It writes no record: until one names them, nothing has changed.
package checkpoint

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
	"github.com/berth-sh/berth/vmhost/internal/template"
	"github.com/berth-sh/berth/vmhost/internal/volume"
)

// A session's machine is stored apart from its output, which outlives it. These are under the record's prefix.
const (
	MachineFolder = "machine/"
	OutputFolder  = "output/"
)

// Store holds the checkpoints of one session. It is used from one goroutine.
type Store struct {
	Snapshots *snapshot.Store
	Volumes   *volume.Store
	Tenant    string
	Log       *slog.Logger

	vault     *snapshot.Vault
	manifests map[snapshot.Ref]*snapshot.Manifest // those of the record that have been loaded
	deleting  sync.WaitGroup
}

// Machine is a frozen instance, the folder that holds its volumes, and the version of its agent.
type Machine struct {
	Instance runtime.Instance
	Dir      string
	Agent    int
}

// Processes commits a session's processes and their output to a writer.
type Processes func(context.Context, *snapshot.Writer) (*snapshot.Manifest, error)

// machineMeta describes the snapshot of a machine, so that it stands without its record.
type machineMeta struct {
	Origin stored.Origin `json:"origin"`
	Agent  int           `json:"agent"`
}

// Saved is a checkpoint that is in the bucket.
type Saved struct {
	Machine, Output *snapshot.Manifest
	volumes         []stored.Mounted
	// Added is how many bytes the bucket gained.
	Added int64
}

// Apply makes a record name the checkpoint, as the machine's state at that time.
func (saved Saved) Apply(r *record.Record, at time.Time) {
	r.Machine = saved.Machine.Ref()
	r.MachineOutput, r.Output = saved.Output.Ref(), saved.Output.Ref()
	r.Volumes = saved.volumes
	r.StoredAt, r.StoredBytes = at.UTC(), saved.Added
	r.Seen.Usage.StoredBytes = saved.Machine.Bytes() + saved.Output.Bytes()
}

// Vault returns the tenant's key, which it fetches once. Save and SaveOutput come after it.
func (s *Store) Vault(ctx context.Context) (vault *snapshot.Vault, err error) {
	if s.vault == nil {
		s.manifests = map[snapshot.Ref]*snapshot.Manifest{}
		s.vault, err = s.Snapshots.Tenant(ctx, s.Tenant)
	}
	return s.vault, err
}

// Manifest loads one of the record's manifests, on which the next checkpoint then builds. An empty ref gives nil.
func (s *Store) Manifest(ctx context.Context, ref snapshot.Ref) (*snapshot.Manifest, error) {
	if ref == "" || s.manifests[ref] != nil {
		return s.manifests[ref], nil
	}
	vault, err := s.Vault(ctx)
	if err != nil {
		return nil, err
	}
	m, err := vault.Load(ctx, ref)
	if err != nil {
		return nil, err
	}
	s.manifests[ref] = m
	return m, nil
}

// Save stores all of a checkpoint that follows the record's, or nothing.
func (s *Store) Save(ctx context.Context, r record.Record, from Machine, processes Processes) (Saved, error) {
	var saved Saved
	group, groupCtx := errgroup.WithContext(ctx)
	machine := s.vault.NewWriter(groupCtx, r.Prefix()+MachineFolder, s.manifests[r.Machine])
	output := s.vault.NewWriter(groupCtx, r.Prefix()+OutputFolder, s.manifests[r.Output])
	group.Go(func() (err error) {
		if err := from.Instance.Save(groupCtx, template.Parts(machine)); err != nil {
			return err
		}
		if saved.Machine, err = machine.Commit(machineMeta{r.Origin, from.Agent}); err != nil {
			return err
		}
		// Only now are the volumes' files complete.
		saved.volumes, saved.Added, err = s.Volumes.Save(groupCtx, r.Tenant, r.Prefix(), r.Volumes, from.Dir)
		return err
	})
	group.Go(func() (err error) {
		saved.Output, err = processes(groupCtx, output)
		return err
	})
	err := group.Wait()
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		s.deleting.Go(machine.Abort)
		s.deleting.Go(output.Abort)
		return Saved{}, err
	}
	saved.Added += machine.Added() + output.Added()
	return saved, nil
}

// SaveOutput stores the processes alone, as those of a machine that is gone.
func (s *Store) SaveOutput(ctx context.Context, r record.Record, processes Processes) (*snapshot.Manifest, error) {
	writer := s.vault.NewWriter(ctx, r.Prefix()+OutputFolder, s.manifests[r.Output])
	output, err := processes(ctx, writer)
	if err != nil {
		writer.Abort()
	}
	return output, err
}

// Supersede deletes what the record named before it came to name the written
// manifests. That is safe at any later time: a snapshot only reuses packs of
// the record it follows, so none that is dropped here is ever named again.
// What a shared session drops may be named by others, and is left to collection.
func (s *Store) Supersede(ctx context.Context, r record.Record, written ...*snapshot.Manifest) {
	for _, m := range written {
		s.manifests[m.Ref()] = m
	}
	var kept, dropped []*snapshot.Manifest
	for ref, m := range s.manifests {
		if slices.Contains([]snapshot.Ref{r.Machine, r.MachineOutput, r.Output}, ref) {
			kept = append(kept, m)
		} else {
			dropped = append(dropped, m)
			delete(s.manifests, ref)
		}
	}
	if r.Shared {
		return
	}
	s.deleting.Go(func() {
		for _, m := range dropped {
			if err := m.Retire(ctx, kept...); err != nil {
				s.Log.Warn("cannot delete an old snapshot", "manifest", m.Ref(), "error", err)
			}
		}
	})
}

// Forget follows a write of the record that may or may not have gone through.
// Neither checkpoint is then sure to stay, so none is built on or deleted.
func (s *Store) Forget() { clear(s.manifests) }

// Wait returns when all that was to be deleted has been.
func (s *Store) Wait() { s.deleting.Wait() }
