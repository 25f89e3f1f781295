//go:build linux

// Package session is the life of one session: create, pause, wake, crash and delete.
//
// One goroutine, in run.go, makes every move between the phases of phase.go. A host holds a
// session's lease, and is named in its record, only while it has a machine for it or something
// to store. Any host can read a session that no host runs.
package session

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/admission"
	"github.com/berth-sh/berth/vmhost/internal/audit"
	"github.com/berth-sh/berth/vmhost/internal/checkpoint"
	"github.com/berth-sh/berth/vmhost/internal/egress"
	"github.com/berth-sh/berth/vmhost/internal/files"
	"github.com/berth-sh/berth/vmhost/internal/hostdisk"
	"github.com/berth-sh/berth/vmhost/internal/lease"
	"github.com/berth-sh/berth/vmhost/internal/leftover"
	"github.com/berth-sh/berth/vmhost/internal/network"
	"github.com/berth-sh/berth/vmhost/internal/offer"
	"github.com/berth-sh/berth/vmhost/internal/packages"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/pool"
	"github.com/berth-sh/berth/vmhost/internal/process"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stream"
	"github.com/berth-sh/berth/vmhost/internal/tenant"
	"github.com/berth-sh/berth/vmhost/internal/volume"
	"github.com/berth-sh/berth/vmhost/internal/wait"
)

// ErrStale ends a Session whose record someone else has moved on. A new Session reads the bucket.
var ErrStale = fmt.Errorf("%w: this host's copy is out of date", cluster.ErrMoved)

// Services is what a vmhost is made of, as far as sessions use it.
type Services struct {
	// ID is this run of the host. PastIDs are earlier runs, whose machines are known to be dead.
	ID, Name string
	PastIDs  []string

	Directory directory.Directory
	Records   record.Store
	Snapshots *snapshot.Store
	Templates pool.Templates
	Volumes   *volume.Store
	Egress    *egress.Dialer
	Packages  *packages.Cache
	Tenants   *tenant.Store
	Policies  *policy.Source
	Trail     *audit.Trail
	Runtimes  offer.List
	Disk      *hostdisk.Guard
	Log       *slog.Logger
	// Sweep removes what an earlier run's machine with that folder has left outside it.
	Sweep func(dir string) error

	Lease, HangTimeout time.Duration
	// SaveWithin is how soon written files are to be in the bucket, or zero.
	SaveWithin time.Duration
	// CopyTimeout bounds the time from reading a reference to storing it, so that collection cannot come between.
	CopyTimeout time.Duration
}

// Host is what the sessions of one host share.
type Host struct {
	Services
	Admission *admission.Counter
	Pool      *pool.Pool
	Leases    lease.Keeper
	Patience  *offer.Patience
	Leftovers leftover.List
	// DrainTurns has a value for each session that is being stored because the host is stopping.
	DrainTurns chan struct{}
	// Lookups are for the reads with which creates begin, and Starts for machines until their first answer.
	Lookups, Starts wait.Turns
	// Serving ends when the host starts to drain, and Context when the drain runs out of time.
	Serving, Context context.Context
}

// Draining reports whether the host is storing its sessions in order to stop.
func (h *Host) Draining() bool { return h.Serving.Err() != nil }

// Session is one session as this host knows it.
type Session struct {
	// Fixed at construction.
	Tenant, ID string
	Processes  *process.Table
	Files      *files.Files
	Ports      *network.Ports
	Audit      *audit.Recorder
	host       *Host
	log        *slog.Logger
	demand     *demand
	jobs       chan func()
	news       chan struct{} // something has happened that Run should look at
	done       chan struct{} // closed when Run takes no more jobs

	// Owned by Run.
	checkpoints  *checkpoint.Store
	caller       context.Context // of the job under way, for the audit trail and for traces
	unstored     func() error    // what is left to store in the phase stopped
	unstoredErr  error           // why that last failed
	retry        backoff
	inDoubt      bool // a change that seemed to fail may be in the bucket's record
	rewriteRetry backoff
	marker       record.Marker // while this host has written one
	unmarking    sync.WaitGroup

	mu wait.Monitor
	// Written by Run, which may read them without the lock.
	status
	record record.Record
	lease  *lease.Lease // from the phase starting until asleep or gone
	awake  *awake       // from running until then

	published int64 // the revision that the directory last told of; guarded by mu

	// The host takes this lock under its own, so it is never held for long.
	usersMu sync.Mutex
	users   int
	left    bool // Run has ended, or is about to
}

// New returns a Session with one user, whether or not it exists in the bucket. Its caller runs it.
func New(h *Host, tenant, id string) *Session {
	s := &Session{
		Tenant: tenant, ID: id, Audit: audit.NewRecorder(h.Trail, tenant, id),
		host: h, log: h.Log.With("tenant", tenant, "session", id), caller: context.Background(), users: 1,
		jobs: make(chan func()), news: make(chan struct{}, 1), done: make(chan struct{}),
	}
	fileLimit := func() int64 {
		s.mu.Lock()
		defer s.mu.Unlock()
		return int64(s.record.Limits.FileMiB) << 20
	}
	s.demand = &demand{s: s}
	s.Processes = &process.Table{Lock: &s.mu, Guest: s.demand, Audit: s.Audit, HangTimeout: h.HangTimeout}
	s.Files = &files.Files{Guest: s.demand, Audit: s.Audit, Limit: fileLimit, HangTimeout: h.HangTimeout}
	s.Ports = network.NewPorts(s.demand, s.Audit, h.HangTimeout)
	s.checkpoints = checkpoint.NewStore(h.Snapshots, tenant, s.log)
	return s
}

// Use adds a user, who must call Close. It reports false if the Session is done.
func (s *Session) Use() bool {
	s.usersMu.Lock()
	defer s.usersMu.Unlock()
	if !s.left {
		s.users++
	}
	return !s.left
}

// Close gives the Session up. It stops nothing in the session.
func (s *Session) Close() {
	s.usersMu.Lock()
	s.users--
	s.usersMu.Unlock()
	stream.Signal(s.news)
}

// OutputBytes returns how much of the host's memory the session's output takes.
func (s *Session) OutputBytes() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.Processes.OutputBytes()
}
