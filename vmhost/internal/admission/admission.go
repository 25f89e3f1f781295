// Package admission decides whether there is room for a session: under its tenant's
// and its user's quotas, which the directory counts, and in this host's memory.
package admission

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// Counter counts the sessions that one host admits.
type Counter struct {
	Directory   directory.Directory
	Records     record.Store
	Policies    *policy.Source
	CapacityMiB int
	// Lease is how long a running session stays counted after its host has died.
	Lease time.Duration

	recounts   singleflight.Group // so that a burst of creates reads a list once
	recounting sync.WaitGroup     // added to under mu, until closed

	mu             sync.Mutex
	usedMiB, awake int
	outputMiB      int
	closed         bool
}

// Close waits for the work that nobody else waits for.
func (c *Counter) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.recounting.Wait()
}

// FreeMiB returns how much guest memory the host can still give out.
func (c *Counter) FreeMiB() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.free()
}

func (c *Counter) free() int { return max(0, c.CapacityMiB-c.usedMiB-c.outputMiB) }

// SetOutput says how much memory the output of the host's sessions takes.
func (c *Counter) SetOutput(mib int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outputMiB = mib
}

// Awake returns how many sessions have a machine here.
func (c *Counter) Awake() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.awake
}

// Occupy takes the memory of a session's machine, and its place among the running, until release is called.
func (c *Counter) Occupy(ctx context.Context, r record.Record) (release func(), err error) {
	quotas := c.Policies.Of(r.Tenant).Quotas
	running := directory.Counters("running", r.User().Key(), quotas.Tenant.Running, quotas.User.Running)
	full := refusal{protocol.ErrRunningQuota, "sessions awake; pause one, or wait"}
	if err := c.take(ctx, r.Tenant, running, c.Lease, full, r.ID); err != nil {
		return nil, err
	}
	leave := directory.Keep(c.Directory, r.Tenant, running, c.Lease, r.ID)
	if err := c.reserve(r.Limits.MemoryMiB); err != nil {
		leave()
		return nil, err
	}
	return func() {
		c.mu.Lock()
		c.usedMiB -= r.Limits.MemoryMiB
		c.awake--
		c.mu.Unlock()
		leave()
	}, nil
}

func (c *Counter) reserve(mib int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if free := c.free(); mib > free {
		return protocol.ErrNoCapacity.Errorf(
			"the session needs %d MiB of memory and its host has %d free; pause or delete another, or wait", mib, free)
	}
	c.usedMiB += mib
	c.awake++
	return nil
}

// LacksRoom reports whether err is a refusal of [Counter.Occupy], or for want of disk.
func LacksRoom(err error) bool {
	return errors.Is(err, protocol.ErrNoCapacity) || errors.Is(err, protocol.ErrRunningQuota) ||
		errors.Is(err, protocol.ErrHostDiskFull)
}

// refusal is what a caller is told of a quota that is used up.
type refusal struct {
	code protocol.Code
	what string
}

func (c *Counter) take(
	ctx context.Context, tenant string, counters []directory.Counter, ttl time.Duration,
	full refusal, members ...string,
) error {
	index, err := c.Directory.Take(ctx, tenant, counters, ttl, members...)
	if err != nil && !unlimited(counters) {
		return directory.Down(err)
	}
	if index >= 0 {
		return directory.Exceeded(full.code, counters, index, full.what)
	}
	return nil
}

func unlimited(counters []directory.Counter) bool {
	return !slices.ContainsFunc(counters, func(t directory.Counter) bool { return t.Limit > 0 })
}
