//go:build linux

// Package host holds the sessions that run on a vmhost or are being read there. It makes
// and lists them, drains them, and does the chores for which one host of a cluster is elected.
package host

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/admission"
	"github.com/berth-sh/berth/vmhost/internal/buildstore"
	"github.com/berth-sh/berth/vmhost/internal/lease"
	"github.com/berth-sh/berth/vmhost/internal/leftover"
	"github.com/berth-sh/berth/vmhost/internal/offer"
	"github.com/berth-sh/berth/vmhost/internal/pool"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/session"
	"github.com/berth-sh/berth/vmhost/internal/wait"
)

// Options is what a host works with.
type Options struct {
	session.Services
	// Machines is the folder in which each machine gets one of its own.
	Machines    string
	CapacityMiB int
	// PoolSize is how many machines wait for each template and shape in use.
	PoolSize int
	// IncompatibleWait is how long a session waits for a host that can load its memory.
	IncompatibleWait time.Duration
	// Leftovers are the folders in Machines whose files an earlier run did not store.
	Leftovers []leftover.Folder
}

// Host has at most one live [session.Session] for each id.
type Host struct {
	*session.Host
	Builds              *buildstore.Store
	startDrain, abandon context.CancelFunc
	running             sync.WaitGroup // added to under mu, until the drain

	mu       sync.Mutex
	sessions map[sessionKey]*session.Session
	lost     int // sessions that a drain could not store
}

type sessionKey struct{ tenant, id string }

// New returns a host that works until Drain is called.
func New(o Options) *Host {
	h := &Host{Host: &session.Host{Services: o.Services}, sessions: map[sessionKey]*session.Session{}}
	h.Context, h.abandon = context.WithCancel(context.Background())
	h.Serving, h.startDrain = context.WithCancel(context.Background())
	h.Lookups = make(wait.Turns, 4*runtime.NumCPU())
	h.Starts = make(wait.Turns, max(2, runtime.NumCPU()))
	h.DrainTurns = make(chan struct{}, max(2, runtime.NumCPU()))
	h.Patience = offer.NewPatience(o.Directory, o.IncompatibleWait)
	for _, folder := range o.Leftovers {
		h.Leftovers.Add(folder)
	}
	h.Leases = lease.Keeper{Directory: o.Directory, Records: o.Records, HostID: o.ID, Term: o.Lease}
	h.Admission = &admission.Counter{
		Directory: o.Directory, Records: o.Records, Policies: o.Policies, CapacityMiB: o.CapacityMiB, Lease: o.Lease,
	}
	h.Builds = &buildstore.Store{
		Bucket: o.Records.Bucket, Snapshots: o.Snapshots, Directory: o.Directory,
		HostID: o.ID, Lease: o.Lease, Log: o.Log,
	}
	h.Pool = pool.New(pool.Options{
		Runtimes: o.Runtimes, Templates: o.Templates, Volumes: o.Volumes, Log: o.Log,
		Dir: o.Machines, Size: o.PoolSize, HangTimeout: o.HangTimeout, FreeMiB: h.spareMiB,
	})
	h.running.Go(func() { h.Pool.Run(h.Context, h.Serving.Done()) })
	return h
}

// spareMiB returns the memory that pools may take.
func (h *Host) spareMiB() int {
	if h.Disk.Full() {
		return 0
	}
	return h.Admission.FreeMiB()
}

// Drain stores every session that runs here, and returns how many it could not
// store before ctx ended. Their machines end all the same, and leave their files for the next start.
func (h *Host) Drain(ctx context.Context) (lost int) {
	h.mu.Lock()
	h.startDrain()
	h.mu.Unlock()
	defer context.AfterFunc(ctx, h.abandon)()
	stopReporting := h.reportDrain()
	h.running.Wait()
	stopReporting()
	h.Admission.Close()
	h.abandon()
	return h.lost
}

// reportDrain logs how many sessions are left, until stop is called.
func (h *Host) reportDrain() (stop func()) {
	const every = 5 * time.Second
	ctx, cancel := context.WithCancel(context.Background())
	var reporting sync.WaitGroup
	report := func() {
		if left := h.Admission.Awake(); left > 0 {
			h.Log.Info("storing sessions", "left", left, "at_once", cap(h.DrainTurns))
		}
	}
	report()
	reporting.Go(func() {
		for cluster.Sleep(ctx, every) == nil {
			report()
		}
	})
	return func() {
		cancel()
		reporting.Wait()
	}
}

// acquire returns the one Session for an id, whether or not it exists in the bucket. The caller closes it.
func (h *Host) acquire(tenant, id string) (*session.Session, error) {
	key := sessionKey{tenant, id}
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := h.sessions[key]; s != nil && s.Use() {
		return s, nil
	}
	if h.Draining() {
		return nil, cluster.ErrMoved
	}
	s := session.New(h.Host, tenant, id)
	h.sessions[key] = s
	h.running.Go(func() {
		lost := s.Run()
		h.mu.Lock()
		defer h.mu.Unlock()
		if lost {
			h.lost++
		}
		if h.sessions[key] == s {
			delete(h.sessions, key)
		}
	})
	return s, nil
}

// Open returns the session as it is now, if the principal may do that much with
// it. It starts no machine. The caller closes it.
func (h *Host) Open(
	ctx context.Context, p cluster.Principal, id string, need protocol.Access,
) (*session.Session, error) {
	if p.Session != "" && p.Session != id {
		return nil, record.NotFound(id)
	}
	if _, err := h.Tenants.Current(ctx, p.Tenant); err != nil {
		return nil, err
	}
	for attempt := 0; ; attempt++ {
		s, err := h.acquire(p.Tenant, id)
		if err != nil {
			return nil, err
		}
		err = s.Refresh(ctx)
		if err == nil {
			_, err = s.Authorize(p, need)
		}
		if err == nil {
			return s, nil
		}
		s.Close()
		if !errors.Is(err, session.ErrStale) || attempt == 2 {
			return nil, err
		}
	}
}

// withSession opens a session for the host's own work.
func (h *Host) withSession(ctx context.Context, tenant, id string, use func(*session.Session) error) error {
	s, err := h.Open(ctx, adminOf(tenant), id, protocol.AccessOwn)
	if err != nil {
		return err
	}
	defer s.Close()
	return use(s)
}

func adminOf(tenant string) cluster.Principal {
	return cluster.Principal{Tenant: tenant, Scopes: []protocol.Scope{protocol.ScopeAdmin}}
}
