//go:build linux

// Package session runs the life of sessions on one vmhost: create, pause, wake,
// crash and delete, and the processes inside them.
//
// One goroutine per session, in run.go, makes every transition. A host holds a
// session's lease, and is the owner in its record, only while it has a machine
// for it or something to store. Any host can read a session that has no owner.
package session

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/audit"
	"github.com/berth-sh/berth/vmhost/internal/egress"
	"github.com/berth-sh/berth/vmhost/internal/packages"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
	"github.com/berth-sh/berth/vmhost/internal/stream"
	"github.com/berth-sh/berth/vmhost/internal/template"
	"github.com/berth-sh/berth/vmhost/internal/tenant"
	"github.com/berth-sh/berth/vmhost/internal/volume"
)

// Templates finds the bases that sessions are clones of. It is a [*template.Library].
type Templates interface {
	Origin(ctx context.Context, rt runtime.Runtime, tenant, name string, shape runtime.Shape) (stored.Origin, error)
	Open(ctx context.Context, rt runtime.Runtime, tenant string, origin stored.Origin) (*template.Base, error)
	Rescue(ctx context.Context, rt runtime.Runtime, tenant, prefix string, origin stored.Origin, changes *snapshot.Manifest) (stored.Origin, error)
}

// Options is what a host works with.
type Options struct {
	// ID is this run of the host. PastIDs are earlier runs, whose machines are known to be dead.
	ID, Name string
	PastIDs  []string
	// Machines is the folder in which each machine gets one of its own.
	Machines string

	Directory directory.Directory
	Records   record.Store
	Snapshots *snapshot.Store
	Templates Templates
	Volumes   *volume.Store
	Egress    *egress.Gate
	Packages  *packages.Cache
	Tenants   *tenant.Store
	Trail     *audit.Trail
	Runtime   runtime.Runtime
	Log       *slog.Logger

	Policy      Policy
	CapacityMiB int
	Lease       time.Duration
	HangTimeout time.Duration
	// PoolSize is how many machines wait for each template and shape in use.
	PoolSize int
	// CopyTimeout bounds the time from reading a reference to storing it, so that collection cannot come between.
	CopyTimeout time.Duration
}

// Host holds the sessions that run here or are being read here.
type Host struct {
	Options
	ctx     context.Context // ends when a drain runs out of time
	abandon context.CancelFunc
	drain   chan struct{} // closed when the host starts to stop
	running sync.WaitGroup
	pool    *pool
	rush    rush
	awake   atomic.Int64

	recounts singleflight.Group // so that a burst of creates reads a list once

	mu       sync.Mutex
	sessions map[sessionKey]*Session
	usedMiB  int
	lost     int // sessions that a drain could not store
}

type sessionKey struct{ tenant, id string }

// NewHost returns a host that works until Drain is called.
func NewHost(options Options) *Host {
	h := &Host{Options: options, drain: make(chan struct{}), sessions: map[sessionKey]*Session{}}
	h.ctx, h.abandon = context.WithCancel(context.Background())
	h.pool, h.rush = newPool(h), newRush()
	h.running.Go(h.pool.run)
	return h
}

// Drain stores every session that runs here, and returns how many it could not
// store before ctx ended. Their machines are killed all the same.
func (h *Host) Drain(ctx context.Context) (lost int) {
	h.mu.Lock()
	close(h.drain)
	h.mu.Unlock()
	defer context.AfterFunc(ctx, h.abandon)()
	h.running.Wait()
	h.abandon()
	return h.lost
}

func (h *Host) draining() bool {
	select {
	case <-h.drain:
		return true
	default:
		return false
	}
}

// FreeMiB returns how much guest memory the host can still give out.
func (h *Host) FreeMiB() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.CapacityMiB - h.usedMiB
}

func (h *Host) reserve(mib int) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if mib > 0 && h.usedMiB+mib > h.CapacityMiB {
		return noCapacity(mib, h.CapacityMiB-h.usedMiB)
	}
	h.usedMiB += mib
	stream.Nudge(h.pool.nudge)
	return nil
}

func noCapacity(neededMiB, freeMiB int) error {
	return protocol.ErrNoCapacity.Errorf("the session needs %d MiB of memory and its host has %d free; pause or delete another, or wait", neededMiB, freeMiB)
}

// acquire returns the one Session for an id, whether or not it exists in the bucket.
func (h *Host) acquire(key sessionKey) (*Session, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.sessions[key]
	if s == nil {
		if h.draining() {
			return nil, cluster.ErrMoved
		}
		s = newSession(h, key)
		h.sessions[key] = s
		h.running.Go(s.run)
	}
	s.users++
	return s, nil
}

// Awake returns how many sessions have a machine here.
func (h *Host) Awake() int { return int(h.awake.Load()) }

// Open returns the session as it is now, if the principal may do that much with
// it. It starts no machine. The caller closes it.
func (h *Host) Open(ctx context.Context, p cluster.Principal, id string, need cluster.Access) (*Session, error) {
	if p.Session != "" && p.Session != id {
		return nil, record.NotFound(id)
	}
	if _, err := h.Tenants.Current(ctx, p.Tenant); err != nil {
		return nil, err
	}
	for attempt := 0; ; attempt++ {
		s, err := h.acquire(sessionKey{p.Tenant, id})
		if err != nil {
			return nil, err
		}
		if !s.leased() {
			err = s.do(ctx, func() error {
				defer s.expireIfDue()
				return s.refresh()
			})
		}
		if err == nil {
			_, err = s.Authorize(p, need)
		}
		if err == nil {
			return s, nil
		}
		s.Close()
		// What this host remembered was out of date. A fresh Session reads the bucket.
		if !errors.Is(err, errStale) || attempt == 2 {
			return nil, err
		}
	}
}
