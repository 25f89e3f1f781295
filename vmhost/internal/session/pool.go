//go:build linux

package session

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/stored"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

const (
	// A pool lasts this long after a session last asked of it, unless it is kept.
	poolLife = 15 * time.Minute
	maxPools = 8
	// refillCalm is how long no session must have been starting for a refill to begin.
	refillCalm = 250 * time.Millisecond
)

// pool keeps machines waiting for the templates and shapes that are in use: restored,
// exercised and frozen. Each goes to one session, and never comes back. They take
// only memory that no session has, and are made one at a time while none is starting.
type pool struct {
	host  *Host
	nudge chan struct{}

	mu       sync.Mutex
	racks    map[stored.Origin]*rack
	starting int
	calmAt   time.Time
}

// rack is the machines of one base.
type rack struct {
	tenant  string
	spares  []vm
	wanted  time.Time
	kept    bool
	retryAt time.Time
}

func newPool(h *Host) *pool {
	return &pool{host: h, nudge: make(chan struct{}, 1), racks: map[stored.Origin]*rack{}}
}

// KeepWarm keeps a pool for a shared template's base, whether or not it is used.
func (h *Host) KeepWarm(origin stored.Origin) {
	p := h.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	p.racks[origin] = &rack{kept: true}
	stream.Nudge(p.nudge)
}

// Spares returns how many machines wait in pools.
func (h *Host) Spares() (n int) {
	h.pool.mu.Lock()
	defer h.pool.mu.Unlock()
	for _, r := range h.pool.racks {
		n += len(r.spares)
	}
	return n
}

// standBack holds refills off until done is called.
func (p *pool) standBack() (done func()) {
	count := func(more int) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.starting, p.calmAt = p.starting+more, time.Now().Add(refillCalm)
	}
	count(1)
	return func() { count(-1) }
}

// take returns a machine for a new session, or the zero vm.
func (p *pool) take(r record.Record) vm {
	// A running machine gains neither drives nor another share of the CPU, and the base of a build or a rescue is one session's.
	if p.host.PoolSize == 0 || len(r.Volumes) > 0 || r.Limits.CPUPercent != 0 || r.Origin.Base.Manifest == "" || strings.HasPrefix(string(r.Origin.Base.Manifest), r.Prefix()) {
		return vm{}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	from := p.racks[r.Origin]
	if from == nil {
		from = &rack{tenant: r.Tenant}
		p.racks[r.Origin] = from
	}
	from.wanted = time.Now()
	i := slices.IndexFunc(from.spares, func(v vm) bool { return v.machine.Err() == nil })
	if i < 0 {
		return vm{}
	}
	taken := from.spares[i]
	from.spares = slices.Delete(from.spares, i, i+1)
	return taken
}

func (p *pool) run() {
	h := p.host
	ticker := time.NewTicker(refillCalm)
	defer ticker.Stop()
	for h.PoolSize > 0 {
		surplus, origin, short := p.review(h.FreeMiB(), h.draining())
		for _, v := range surplus {
			v.discard(h.Log)
		}
		if h.draining() && h.Spares() == 0 {
			return
		}
		if short != nil {
			p.refill(origin, short)
			continue
		}
		select {
		case <-ticker.C:
		case <-p.nudge:
		case <-h.drain:
		}
	}
}

// review takes out the machines that must go, and picks a rack to refill. The racks that were wanted last come first.
func (p *pool) review(freeMiB int, closing bool) (surplus []vm, origin stored.Origin, short *rack) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	for i, o := range slices.SortedFunc(maps.Keys(p.racks), func(a, b stored.Origin) int { return p.racks[b].wanted.Compare(p.racks[a].wanted) }) {
		r := p.racks[o]
		dropped := closing || !r.kept && (i >= maxPools || now.Sub(r.wanted) > poolLife)
		r.spares = slices.DeleteFunc(r.spares, func(v vm) bool {
			if dropped || v.machine.Err() != nil || freeMiB < o.Shape.MemoryMiB {
				surplus = append(surplus, v)
				return true
			}
			freeMiB -= o.Shape.MemoryMiB
			return false
		})
		if dropped {
			delete(p.racks, o)
		} else if short == nil && len(r.spares) < p.host.PoolSize && freeMiB >= o.Shape.MemoryMiB && now.After(r.retryAt) {
			origin, short = o, r
		}
	}
	if p.starting > 0 || now.Before(p.calmAt) {
		short = nil
	}
	return surplus, origin, short
}

func (p *pool) refill(origin stored.Origin, r *rack) {
	h := p.host
	v, err := h.clone(record.Record{Tenant: r.tenant, Origin: origin}, nil, newStopwatch())
	if err == nil {
		err = p.exercise(v.machine)
	}
	if err != nil {
		h.Log.Warn("cannot refill a pool; sessions are restored without it", "error", err)
		v.discard(h.Log)
		r.retryAt = time.Now().Add(30 * time.Second) // only run reads it
		return
	}
	p.mu.Lock()
	r.spares = append(r.spares, v)
	p.mu.Unlock()
	h.Log.Debug("a machine waits in the pool", "memory_mib", origin.Shape.MemoryMiB)
}

// exercise has the machine fault in the pages that a new name and a first command need.
func (p *pool) exercise(m runtime.Instance) error {
	const firstKey = 1 << 61 // out of the way of sessions' keys, and of the base's
	ctx, cancel := context.WithTimeout(p.host.ctx, p.host.HangTimeout)
	defer cancel()
	if err := m.Thaw(ctx); err != nil {
		return err
	}
	link, err := guest.Dial(ctx, m, guest.Hello{Hostname: "berth-spare"})
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, link.Close)()
	for key := range guest.Key(2) {
		_, _, err = link.Run(ctx, guest.Start{Key: firstKey + key, Command: "true"})
	}
	// An image may have no shell.
	if _, refused := errors.AsType[*protocol.Problem](err); err == nil || refused {
		// The session's usage counts from this report.
		_, err = link.Status(ctx, p.host.HangTimeout)
	}
	if link.Close(); err != nil {
		return err
	}
	return m.Freeze(ctx)
}
