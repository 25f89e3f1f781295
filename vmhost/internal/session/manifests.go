//go:build linux

package session

import (
	"context"
	"slices"

	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// A session's memory and disk are stored apart from its output, which outlives them.
const (
	machineFolder = "machine/"
	outputFolder  = "output/"
	rescueFolder  = "rescue/"
)

// manifest loads one of the record's manifests. An empty ref gives nil.
func (s *Session) manifest(ref snapshot.Ref) (*snapshot.Manifest, error) {
	if ref == "" || s.manifests[ref] != nil {
		return s.manifests[ref], nil
	}
	if err := s.unlock(); err != nil {
		return nil, err
	}
	m, err := s.vault.Load(s.host.ctx, ref)
	if err == nil {
		s.manifests[ref] = m
	}
	return m, err
}

func (s *Session) outputWriter(ctx context.Context) *snapshot.Writer {
	return s.vault.NewWriter(ctx, s.record.Prefix()+outputFolder, s.manifests[s.record.Output])
}

// supersede deletes what the record named before it came to name the new
// manifests. That is safe at any later time: a snapshot only reuses packs of
// the record it follows, so none that is dropped here is ever named again.
// What a shared session drops may be named by others, and is left to collection.
func (s *Session) supersede(written ...*snapshot.Manifest) {
	for _, m := range written {
		s.manifests[m.Ref()] = m
	}
	var kept, dropped []*snapshot.Manifest
	for ref, m := range s.manifests {
		if slices.Contains([]snapshot.Ref{s.record.Machine, s.record.MachineOutput, s.record.Output}, ref) {
			kept = append(kept, m)
		} else {
			dropped = append(dropped, m)
			delete(s.manifests, ref)
		}
	}
	if s.record.Shared {
		return
	}
	s.host.running.Go(func() {
		for _, m := range dropped {
			if err := m.Retire(s.host.ctx, kept...); err != nil {
				s.log.Warn("cannot delete an old snapshot", "manifest", m.Ref(), "error", err)
			}
		}
	})
}
