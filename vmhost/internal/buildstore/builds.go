package buildstore

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/directory"
)

const (
	// A tenant's builds. Past maxKept, the oldest that does not run is dropped.
	maxKept    = 200
	maxRunning = 32
	keptFor    = 7 * 24 * time.Hour
	// startWithin is how long a build may wait to be started.
	startWithin = 3 * time.Hour
	// maxSilence ends a build whose host is still listed, but has not been able to store that it goes on.
	maxSilence = 5 * time.Minute
)

// entry is a build. While it runs, its host renews AliveAt.
type entry struct {
	protocol.Build
	HostID  string    `json:"host_id,omitempty"`
	AliveAt time.Time `json:"alive_at,omitzero"`
}

func (e *entry) expired() bool {
	if e.State == protocol.BuildWaiting {
		return time.Since(e.CreatedAt) > startWithin
	}
	return time.Since(e.CreatedAt) > keptFor
}

func (e *entry) end(version int, problem *protocol.Problem) {
	e.State = protocol.BuildSucceeded
	if problem != nil {
		e.State = protocol.BuildFailed
	}
	e.Version, e.Problem = version, problem
	e.EndedAt = time.Now().UTC()
}

func (x *index) build(id string) (*entry, error) {
	i := slices.IndexFunc(x.Builds, func(e *entry) bool { return e.ID == id })
	if i < 0 {
		return nil, protocol.ErrBuildNotFound.Errorf("there is no build %.80q, or it was deleted or has expired", id)
	}
	return x.Builds[i], nil
}

// Create adds a build that waits to be started.
func (s *Store) Create(ctx context.Context, tenant string, asked protocol.NewBuild) (protocol.Build, error) {
	made := protocol.Build{
		ID: uuid.NewString(), NewBuild: asked, State: protocol.BuildWaiting, CreatedAt: time.Now().UTC(),
	}
	return made, s.update(ctx, tenant, func(x *index) error {
		if len(x.Builds) >= maxKept {
			oldest := slices.IndexFunc(x.Builds, func(e *entry) bool { return e.State != protocol.BuildRunning })
			x.Builds = slices.Delete(x.Builds, oldest, oldest+1) // maxRunning leaves one
		}
		x.Builds = append(x.Builds, &entry{Build: made})
		return nil
	})
}

// Get returns one build.
func (s *Store) Get(ctx context.Context, tenant, id string) (protocol.Build, error) {
	x, err := s.current(ctx, tenant)
	if err != nil {
		return protocol.Build{}, err
	}
	e, err := x.build(id)
	if err != nil {
		return protocol.Build{}, err
	}
	return e.Build, nil
}

// List returns the newest first.
func (s *Store) List(ctx context.Context, tenant string) ([]protocol.Build, error) {
	x, err := s.current(ctx, tenant)
	if err != nil {
		return nil, err
	}
	builds := []protocol.Build{}
	for _, e := range slices.Backward(x.Builds) {
		builds = append(builds, e.Build)
	}
	return builds, nil
}

// Delete forgets a build and its log. If it runs, its host stops it on next looking.
func (s *Store) Delete(ctx context.Context, tenant, id string) error {
	return s.update(ctx, tenant, func(x *index) error {
		deleted, err := x.build(id)
		x.Builds = slices.DeleteFunc(x.Builds, func(e *entry) bool { return e == deleted })
		return err
	})
}

// current returns the index, once the builds of lost hosts have been stored as failed.
func (s *Store) current(ctx context.Context, tenant string) (*index, error) {
	x, _, err := s.read(ctx, tenant)
	if err != nil || !s.endAbandoned(ctx, x) {
		return x, err
	}
	err = s.update(ctx, tenant, func(now *index) error {
		x = now
		s.endAbandoned(ctx, x)
		return nil
	})
	return x, err
}

// endAbandoned reports whether it has changed x.
func (s *Store) endAbandoned(ctx context.Context, x *index) (changed bool) {
	for _, e := range x.Builds {
		if e.State == protocol.BuildRunning && s.abandoned(ctx, e) {
			e.end(0, protocol.AsProblem(errAbandoned))
			changed = true
		}
	}
	return changed
}

var errAbandoned = protocol.ErrInterrupted.Errorf(
	"the build's host was lost, so it may or may not have made a version; build again")

// abandoned takes two signs, since the directory may have been wiped, and clocks differ.
func (s *Store) abandoned(ctx context.Context, e *entry) bool {
	silence := time.Since(e.AliveAt)
	if silence <= s.Lease {
		return false
	}
	if silence > maxSilence+s.Lease {
		return true
	}
	listed, err := s.Directory.Hosts(ctx)
	return err == nil && !slices.ContainsFunc(listed, func(host directory.Host) bool { return host.ID == e.HostID })
}
