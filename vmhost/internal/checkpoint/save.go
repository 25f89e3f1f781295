package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
	"github.com/berth-sh/berth/vmhost/internal/template"
	"github.com/berth-sh/berth/vmhost/internal/volume"
)

// Machine is something of a runtime's that holds still.
type Machine struct {
	// Save writes its parts, after which MountsDir has the files of its writable volumes.
	Save      func(context.Context, runtime.PartWriter) error
	MountsDir string
	// Agent is the version of its agent.
	Agent int
}

// Processes commits a session's processes and their output to a writer.
type Processes func(context.Context, *snapshot.Writer) (*snapshot.Manifest, error)

// machineMeta describes the snapshot of a machine, so that it stands without its record.
type machineMeta struct {
	Origin stored.Origin `json:"origin"`
	Agent  int           `json:"agent"`
}

// Saved is what a call has put in the bucket. What the call does not store is nil.
type Saved struct {
	Machine, Output *snapshot.Manifest
	Volumes         []stored.Mounted
	// Added is how many bytes the bucket gained.
	Added int64
}

// Apply makes a record name a whole checkpoint, as the machine's state at that time.
func (saved Saved) Apply(r *record.Record, at time.Time) {
	r.Machine = saved.Machine.Ref()
	r.MachineOutput, r.Output = saved.Output.Ref(), saved.Output.Ref()
	r.Volumes = saved.Volumes
	r.StoredAt, r.StoredBytes = at.UTC(), saved.Added
	r.Seen.Usage.StoredBytes = saved.Machine.Bytes() + saved.Output.Bytes()
}

// Save stores all of a checkpoint that follows the record's.
func (s *Store) Save(ctx context.Context, r record.Record, from Machine, processes Processes) (Saved, error) {
	var saved, output Saved
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		saved, err = s.SaveMachine(groupCtx, r, r.Prefix(), from)
		return err
	})
	group.Go(func() (err error) {
		output, err = s.SaveOutput(groupCtx, r, processes)
		return err
	})
	err := group.Wait()
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	saved.Output = output.Output
	saved.Added += output.Added
	return saved, err
}

// SaveMachine stores the parts and the volumes under a prefix. It builds on what the record names.
func (s *Store) SaveMachine(ctx context.Context, r record.Record, prefix string, from Machine) (Saved, error) {
	machine, added, err := s.write(ctx, prefix+MachineFolder, s.loaded(r.Machine),
		func(to *snapshot.Writer) (*snapshot.Manifest, error) {
			if err := from.Save(ctx, template.Parts(to)); err != nil {
				return nil, err
			}
			return to.Commit(machineMeta{r.Origin, from.Agent})
		})
	if err != nil {
		return Saved{}, err
	}
	saved, err := s.SaveVolumes(ctx, r, prefix, from.MountsDir)
	saved.Machine = machine
	saved.Added += added
	return saved, err
}

// SaveVolumes stores the writable volumes, whose files lie complete in the folder dir.
func (s *Store) SaveVolumes(ctx context.Context, r record.Record, prefix, dir string) (Saved, error) {
	saved := Saved{Volumes: slices.Clone(r.Volumes)}
	for i, m := range r.Volumes {
		if m.ReadOnly {
			continue
		}
		// The file is whole, so it can stand in for a manifest that is not.
		last, err := s.Manifest(ctx, m.Data)
		if err != nil && !errors.Is(err, protocol.ErrSnapshotDamaged) {
			return Saved{}, err
		}
		data, added, err := s.write(ctx, prefix+volumesFolder, last,
			func(to *snapshot.Writer) (*snapshot.Manifest, error) { return volume.Save(m, dir, to) })
		if err != nil {
			return Saved{}, fmt.Errorf("store volume %s: %w", m.Name, err)
		}
		saved.Volumes[i].Data = data.Ref()
		saved.Added += added
	}
	return saved, nil
}

// SaveOutput stores the processes alone.
func (s *Store) SaveOutput(ctx context.Context, r record.Record, processes Processes) (Saved, error) {
	output, added, err := s.write(ctx, r.Prefix()+OutputFolder, s.loaded(r.Output),
		func(to *snapshot.Writer) (*snapshot.Manifest, error) { return processes(ctx, to) })
	return Saved{Output: output, Added: added}, err
}
