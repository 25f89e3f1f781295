//go:build linux

package session

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/template"
	"github.com/berth-sh/berth/vmhost/internal/volume"
)

// machineMeta describes the snapshot of a machine, so that it stands without its record.
type machineMeta struct {
	Origin template.Origin `json:"origin"`
	Agent  int             `json:"agent"`
}

type storedMachine struct {
	machine, output *snapshot.Manifest
	volumes         []volume.Mounted
	added           int64
}

// apply makes a record name what was stored of the machine as it was at that time.
func (stored storedMachine) apply(r *record.Record, at time.Time) {
	r.Machine, r.MachineOutput, r.Output, r.Volumes = stored.machine.Ref(), stored.output.Ref(), stored.output.Ref(), stored.volumes
	r.StoredAt, r.StoredBytes, r.Seen.Usage.StoredBytes = at.UTC(), stored.added, stored.machine.Bytes()+stored.output.Bytes()
}

// store puts the frozen machine and its processes in the bucket, or nothing.
func (s *Session) store(ctx context.Context) (stored storedMachine, err error) {
	group, groupCtx := errgroup.WithContext(ctx)
	machine := s.vault.NewWriter(groupCtx, s.record.Prefix()+machineFolder, s.manifests[s.record.Machine])
	output := s.outputWriter(groupCtx)
	group.Go(func() (err error) {
		if err = s.base.Save(groupCtx, s.machine, s.dir, machine); err == nil {
			stored.machine, err = machine.Commit(machineMeta{s.record.Origin, s.agentVersion})
		}
		if err == nil { // only now are the drives' files complete
			stored.volumes, stored.added, err = s.host.Volumes.Save(groupCtx, s.tenant, s.record.Prefix(), s.record.Volumes, s.dir)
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
	stored.added += machine.Added() + output.Added()
	return stored, nil
}
