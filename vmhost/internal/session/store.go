//go:build linux

package session

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// machineMeta describes the snapshot of a machine, so that it stands without its record.
type machineMeta struct {
	Origin stored.Origin `json:"origin"`
	Agent  int           `json:"agent"`
}

type storedMachine struct {
	machine, output *snapshot.Manifest
	volumes         []stored.Mounted
	added           int64
}

// apply makes a record name what was stored of the machine as it was at that time.
func (saved storedMachine) apply(r *record.Record, at time.Time) {
	r.Machine, r.MachineOutput, r.Output, r.Volumes = saved.machine.Ref(), saved.output.Ref(), saved.output.Ref(), saved.volumes
	r.StoredAt, r.StoredBytes, r.Seen.Usage.StoredBytes = at.UTC(), saved.added, saved.machine.Bytes()+saved.output.Bytes()
}

// store puts the frozen machine and its processes in the bucket, or nothing.
func (s *Session) store(ctx context.Context) (saved storedMachine, err error) {
	group, groupCtx := errgroup.WithContext(ctx)
	machine := s.vault.NewWriter(groupCtx, s.record.Prefix()+machineFolder, s.manifests[s.record.Machine])
	output := s.outputWriter(groupCtx)
	group.Go(func() (err error) {
		if err = s.machine.Save(groupCtx, template.Parts(machine)); err == nil {
			saved.machine, err = machine.Commit(machineMeta{s.record.Origin, s.agentVersion})
		}
		if err == nil { // only now are the volumes' files complete
			saved.volumes, saved.added, err = s.host.Volumes.Save(groupCtx, s.tenant, s.record.Prefix(), s.record.Volumes, s.dir)
		}
		return err
	})
	group.Go(func() (err error) {
		saved.output, err = s.saveTable(groupCtx, output)
		return err
	})
	err = group.Wait()
	s.mu.Lock()
	s.giveWay = nil
	s.mu.Unlock()
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		s.host.running.Go(machine.Abort)
		s.host.running.Go(output.Abort)
		return saved, err
	}
	saved.added += machine.Added() + output.Added()
	return saved, nil
}
