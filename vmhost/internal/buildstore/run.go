package buildstore

import (
	"context"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

const (
	// logInterval is how often a log that has grown is stored.
	logInterval = 500 * time.Millisecond
	// endTimeout bounds the attempts to store how a build has ended.
	endTimeout = 30 * time.Second
)

// Start makes a waiting build this host's. [Store.Run] must follow.
func (s *Store) Start(ctx context.Context, tenant, id string, as protocol.NewBuild) (protocol.Build, error) {
	var started protocol.Build
	err := s.update(ctx, tenant, func(x *index) error {
		e, err := x.build(id)
		if err != nil {
			return err
		}
		if e.State != protocol.BuildWaiting {
			return protocol.ErrConflict.Errorf("build %s has been started already", id)
		}
		s.endAbandoned(ctx, x)
		if x.running() >= maxRunning {
			return protocol.ErrLimitExceeded.Errorf("the tenant already runs %d builds in the background", maxRunning)
		}
		e.NewBuild, e.State = as, protocol.BuildRunning
		e.HostID, e.AliveAt = s.HostID, time.Now().UTC()
		started = e.Build
		return nil
	})
	return started, err
}

func (x *index) running() (count int) {
	for _, e := range x.Builds {
		if e.State == protocol.BuildRunning {
			count++
		}
	}
	return count
}

// Work makes a version, or says why it has not.
type Work func(ctx context.Context, report func(protocol.BuildEvent)) (version int, failure *protocol.Problem)

// Run does the work of a started build, and stores its log and then its end.
// The work's context also ends if the build is deleted, or has been taken for abandoned.
func (s *Store) Run(ctx context.Context, tenant, id string, work Work) {
	r := &run{Store: s, tenant: tenant, id: id}
	working, stop := context.WithCancelCause(ctx)
	var storing sync.WaitGroup
	storing.Go(func() { stop(r.stayAlive(working)) })
	storing.Go(func() {
		for cluster.Sleep(working, logInterval) == nil {
			_ = r.storeLog(working) // or the next turn does
		}
	})
	version, failure := work(working, r.log.add)
	stop(nil)
	storing.Wait()
	r.log.close()

	ending, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
	defer cancel()
	for {
		err := r.end(ending, version, failure)
		if err == nil || isRefusal(err) {
			return
		}
		if cluster.Sleep(ending, time.Second) != nil {
			s.Log.Error("cannot store how a build has ended", "tenant", tenant, "build", id, "error", err)
			return
		}
	}
}

// run is a build on this host.
type run struct {
	*Store
	tenant, id string
	log        buildLog
	stored     int // entries of the log
}

// stayAlive returns why the build is to stop.
func (r *run) stayAlive(ctx context.Context) error {
	renew := func(e *entry) { e.AliveAt = time.Now().UTC() }
	for cluster.Sleep(ctx, r.Lease/3) == nil {
		if err := r.change(ctx, renew); isRefusal(err) {
			return err
		}
	}
	return nil
}

func (r *run) end(ctx context.Context, version int, failure *protocol.Problem) error {
	// First, so that no log is written for a build that is gone.
	if err := r.change(ctx, func(e *entry) { e.AliveAt = time.Now().UTC() }); err != nil {
		return err
	}
	if err := r.storeLog(ctx); err != nil {
		return err
	}
	return r.change(ctx, func(e *entry) { e.end(version, failure) })
}

// change refuses a build that no longer runs.
func (r *run) change(ctx context.Context, change func(*entry)) error {
	return r.update(ctx, r.tenant, func(x *index) error {
		e, err := x.build(r.id)
		if err != nil {
			return err
		}
		if e.State != protocol.BuildRunning {
			return protocol.ErrConflict.Errorf("build %s has ended", r.id)
		}
		change(e)
		return nil
	})
}
