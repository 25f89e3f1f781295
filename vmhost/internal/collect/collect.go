//go:build linux

// Package collect deletes what nothing in the bucket refers to any more, and rewrites packs that are mostly dead.
//
// Nothing waits for it and it locks nothing. It relies on one rule: whoever comes to refer to a
// manifest does so within half a grace of reading a record that did, or of writing the manifest.
// The exception is a session's owner, which may take any time. docs/internals/storage.md has the rest.
package collect

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
)

// Config is the setting collection.
type Config struct {
	// Grace is the least time between the two scans that must find an object unused.
	Grace protocol.Duration `yaml:"grace" min:"1s"`
}

func DefaultConfig() Config { return Config{Grace: protocol.Duration(time.Hour)} }

// Environment is what collection is given beside its settings.
type Environment struct {
	Bucket    bucket.Bucket
	Snapshots *snapshot.Store
	// Directory elects the one host that collects, which is this one if HostID holds the lease.
	Directory directory.Directory
	HostID    string
	Lease     time.Duration
	Log       *slog.Logger
}

// lease is claimed as a session's is. It only saves work: two hosts collecting at once do no harm.
const lease = "collect"

type collector struct {
	Environment
	grace time.Duration
	now   func() time.Time
	// window is how many objects one scan considers.
	window int
}

// Run collects until ctx ends.
func Run(ctx context.Context, config Config, env Environment) {
	c := &collector{Environment: env, grace: config.Grace.Std(), now: time.Now, window: 100_000}
	for cluster.Sleep(ctx, min(env.Lease, c.grace)/4) == nil {
		if c.elected(ctx) {
			c.lead(ctx)
		}
	}
}

func (c *collector) elected(ctx context.Context) bool {
	holder, err := c.Directory.Claim(ctx, lease, c.HostID, c.Lease)
	return err == nil && holder == c.HostID
}

// lead collects for as long as this host is the elected one.
func (c *collector) lead(ctx context.Context) {
	ctx, resign := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	defer renewing.Wait()
	renewing.Go(func() {
		defer resign()
		for cluster.Sleep(ctx, c.Lease/4) == nil {
			if !c.elected(ctx) {
				return
			}
		}
	})
	c.round(ctx)
	for cluster.Sleep(ctx, c.grace/8) == nil {
		c.round(ctx)
	}
}

// round attends to every tenant that is due. One that fails holds up no other.
func (c *collector) round(ctx context.Context) {
	for tenant, err := range c.Snapshots.Tenants(ctx) {
		if err == nil {
			err = c.collect(ctx, tenant)
		}
		if ctx.Err() != nil {
			return
		}
		if err != nil && !errors.Is(err, bucket.ErrConflict) {
			c.Log.Warn("cannot collect; what is unused stays until this is mended", "tenant", tenant, "error", err)
		}
	}
}
