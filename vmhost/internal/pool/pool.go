//go:build linux

// Package pool gives sessions their machines, and keeps some waiting for the templates and shapes in use.
package pool

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/offer"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/snapshot"
	"github.com/berth-sh/berth/vmhost/internal/stored"
	"github.com/berth-sh/berth/vmhost/internal/stream"
	"github.com/berth-sh/berth/vmhost/internal/template"
	"github.com/berth-sh/berth/vmhost/internal/volume"
)

const (
	// The spares of a base last this long after a session last asked for one, unless they are kept warm.
	poolLife = 15 * time.Minute
	maxPools = 8
	// refillDelay is how long no session must have been starting for a refill to begin.
	refillDelay = 250 * time.Millisecond
)

// Templates finds the bases that sessions are clones of. It is a [*template.Library].
type Templates interface {
	NeedsMicroVM(ctx context.Context, tenant, name string) (bool, error)
	Origin(ctx context.Context, rt runtime.Runtime, tenant, name string, shape runtime.Shape) (stored.Origin, error)
	Open(ctx context.Context, rt runtime.Runtime, tenant string, origin stored.Origin) (*template.Base, error)
	Rescue(
		ctx context.Context, rt runtime.Runtime, tenant, prefix string, from stored.Origin, changes *snapshot.Manifest,
	) (stored.Origin, error)
	StoreAgain(ctx context.Context, tenant, prefix string, base stored.Set) (stored.Set, error)
}

// Options is what a pool works with.
type Options struct {
	Runtimes  offer.List
	Templates Templates
	Volumes   *volume.Store
	Log       *slog.Logger
	// Dir is the folder in which each machine gets one of its own.
	Dir string
	// Size is how many machines wait for each base.
	Size        int
	HangTimeout time.Duration
	// FreeMiB returns the memory that no session has.
	FreeMiB func() int
}

// Pool keeps spare machines restored, exercised and frozen. Each goes to one session, and never comes
// back. They take only memory that no session has, and are made one at a time while none is starting.
type Pool struct {
	Options
	review chan struct{}

	mu       sync.Mutex
	bases    map[stored.Origin]*spares
	starting int
	refillAt time.Time
}

// spares is the machines that wait for one base.
type spares struct {
	tenant   string
	origin   stored.Origin
	machines []*Machine
	wanted   time.Time
	kept     bool
	retryAt  time.Time // owned by Run
}

// New returns a pool that has spares only while Run runs.
func New(options Options) *Pool {
	return &Pool{Options: options, review: make(chan struct{}, 1), bases: map[stored.Origin]*spares{}}
}

// KeepWarm keeps spares of a shared template's base, whether or not it is used.
func (p *Pool) KeepWarm(origin stored.Origin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bases[origin] = &spares{origin: origin, kept: true}
	stream.Signal(p.review)
}

// Spares returns how many machines wait.
func (p *Pool) Spares() (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, base := range p.bases {
		n += len(base.machines)
	}
	return n
}

// Get returns a frozen machine for a record, with changes unless they are nil, and its
// [protocol.Startup] source. If it must restore one, it calls fetched once the base is on this host.
func (p *Pool) Get(ctx context.Context, r record.Record, changes *snapshot.Manifest, fetched func()) (
	m *Machine, source string, err error,
) {
	p.countStarting(1)
	defer p.countStarting(-1)
	if changes != nil {
		m, err = p.restore(ctx, r, changes, fetched)
		return m, "bucket", err
	}
	if spare := p.take(r); spare != nil {
		return spare, "pool", nil
	}
	m, err = p.restore(ctx, r, nil, fetched)
	return m, "restore", err
}

// countStarting holds refills off, and has the spares give up the memory that a session has taken.
func (p *Pool) countStarting(more int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.starting += more
	p.refillAt = time.Now().Add(refillDelay)
	stream.Signal(p.review)
}

// take returns a spare for a new session, or nil.
func (p *Pool) take(r record.Record) *Machine {
	// The base of a build or of a rescue is one session's.
	base := string(r.Origin.Base.Manifest)
	ownBase := base == "" || strings.HasPrefix(base, r.Prefix())
	// A running machine gains neither volumes nor another share of the CPU.
	if p.Size == 0 || ownBase || len(r.Volumes) > 0 || r.Limits.CPUPercent != 0 {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	from := p.bases[r.Origin]
	if from == nil {
		from = &spares{tenant: r.Tenant, origin: r.Origin}
		p.bases[r.Origin] = from
	}
	from.wanted = time.Now()
	i := slices.IndexFunc(from.machines, func(m *Machine) bool { return m.Err() == nil })
	if i < 0 {
		return nil
	}
	taken := from.machines[i]
	from.machines = slices.Delete(from.machines, i, i+1)
	return taken
}

// Run keeps the spares until closing is closed, and then discards them.
func (p *Pool) Run(ctx context.Context, closing <-chan struct{}) {
	ticker := time.NewTicker(refillDelay)
	defer ticker.Stop()
	for p.Size > 0 {
		var closed bool
		select {
		case <-closing:
			closed = true
		default:
		}
		surplus, short := p.plan(p.FreeMiB(), closed)
		for _, m := range surplus {
			m.Discard(p.Log)
		}
		if closed {
			return
		}
		if short != nil {
			p.refill(ctx, short)
			continue
		}
		select {
		case <-ticker.C:
		case <-p.review:
		case <-closing:
		}
	}
}

// plan takes out the machines that must go, and picks a base to refill. Those that were wanted last come first.
func (p *Pool) plan(freeMiB int, closing bool) (surplus []*Machine, short *spares) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	latestFirst := func(a, b *spares) int { return b.wanted.Compare(a.wanted) }
	for i, base := range slices.SortedFunc(maps.Values(p.bases), latestFirst) {
		if closing || !base.kept && (i >= maxPools || now.Sub(base.wanted) > poolLife) {
			surplus = append(surplus, base.machines...)
			delete(p.bases, base.origin)
			continue
		}
		needMiB := base.origin.Shape.MemoryMiB
		base.machines = slices.DeleteFunc(base.machines, func(m *Machine) bool {
			if m.Err() != nil || freeMiB < needMiB {
				surplus = append(surplus, m)
				return true
			}
			freeMiB -= needMiB
			return false
		})
		if short == nil && len(base.machines) < p.Size && freeMiB >= needMiB && now.After(base.retryAt) {
			short = base
		}
	}
	if p.starting > 0 || now.Before(p.refillAt) {
		return surplus, nil
	}
	return surplus, short
}

func (p *Pool) refill(ctx context.Context, base *spares) {
	m, err := p.restore(ctx, record.Record{Tenant: base.tenant, Origin: base.origin}, nil, func() {})
	if err == nil {
		if err = p.exercise(ctx, m); err != nil {
			m.Discard(p.Log)
		}
	}
	if err != nil {
		p.Log.Warn("cannot refill a pool; sessions are restored without it", "error", err)
		base.retryAt = time.Now().Add(30 * time.Second)
		return
	}
	p.mu.Lock()
	base.machines = append(base.machines, m)
	p.mu.Unlock()
	p.Log.Debug("a machine waits in the pool", "memory_mib", base.origin.Shape.MemoryMiB)
}
