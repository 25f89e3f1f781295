//go:build linux

// Package hostdisk keeps guests from filling the disk of their host, and tells them to wait while it is full.
package hostdisk

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

const (
	lookEvery = 100 * time.Millisecond
	// Machines are measured again once the free room has changed by this fraction of it.
	remeasureFraction = 64
	mostBallast       = 64 << 20
)

// Guard watches one file system.
type Guard struct {
	Rule
	// Dir is on the file system. Ballast, unless empty, is a file there that takes room until MakeRoom is called.
	Dir, Ballast string
	// Stored, unless nil, returns what a tenant has on the file system besides its machines.
	Stored func(tenant string) int64
	Log    *slog.Logger

	full      atomic.Bool
	ballasted atomic.Bool

	mu       sync.Mutex
	machines map[*Machine]struct{}
	stored   map[string]int64 // since the machines were last measured
}

// Machine is one that a guard watches.
type Machine struct {
	guard   *Guard
	tenant  string
	measure func() int64
	changed func()

	// Guarded by the guard's lock.
	held    int64
	growing bool // since the measure before the last, or when it was told to wait
	wait    error
}

// Watch has changed called whenever [Machine.Wait] has a new answer. measure returns the bytes that the machine holds.
func (g *Guard) Watch(tenant string, measure func() int64, changed func()) *Machine {
	m := &Machine{guard: g, tenant: tenant, measure: measure, changed: changed, held: -1}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.machines == nil {
		g.machines = map[*Machine]struct{}{}
	}
	g.machines[m] = struct{}{}
	return m
}

// Wait returns why the machine's guest must stand still, or nil.
func (m *Machine) Wait() error {
	m.guard.mu.Lock()
	defer m.guard.mu.Unlock()
	return m.wait
}

// Close ends the watch.
func (m *Machine) Close() {
	m.guard.mu.Lock()
	defer m.guard.mu.Unlock()
	delete(m.guard.machines, m)
	clear(m.guard.stored)
}

// room returns how much is free and how much is used. A disk that cannot be asked is taken to have room.
func (g *Guard) room() (free, used int64) {
	var disk unix.Statfs_t
	if unix.Statfs(g.Dir, &disk) != nil || disk.Blocks == 0 {
		return 1 << 55, 0
	}
	return int64(disk.Bavail) * disk.Bsize, int64(disk.Blocks-disk.Bfree) * disk.Bsize
}

// Full reports whether less than the reserve was free a moment ago.
func (g *Guard) Full() bool { return g.full.Load() }

// Admit returns why a tenant may not start a machine that brings that many bytes.
func (g *Guard) Admit(tenant string, bytes int64) error {
	free, used := g.room()
	if free-bytes < g.Reserve {
		return g.tooFull(free, bytes)
	}
	if used <= g.mostHeld(free) {
		return nil
	}
	return g.mayGrow(space{free, g.heldBy(tenant)})
}

// Spare returns an error unless that many bytes can be taken for a moment from the first half of the reserve.
func (g *Guard) Spare(bytes int64) error { return g.leaves(bytes, g.Reserve/2) }

// Fits returns an error unless that many bytes are free, if need be once the ballast has gone.
func (g *Guard) Fits(bytes int64) error {
	g.MakeRoom()
	return g.leaves(bytes, 0)
}

func (g *Guard) leaves(bytes, least int64) error {
	if free, _ := g.room(); free-bytes < least {
		return g.tooFull(free, bytes)
	}
	return nil
}

// MakeRoom gives up the ballast if the disk is full. It is for work that frees room, and needs a little first.
func (g *Guard) MakeRoom() {
	if free, _ := g.room(); free < g.Reserve && g.ballasted.CompareAndSwap(true, false) {
		_ = os.Remove(g.Ballast) // or the work fails, and says why
	}
}

// Explain names the disk in an error that its being full has caused, or may have.
func (g *Guard) Explain(err error) error {
	if err == nil || errors.Is(err, protocol.ErrHostDiskFull) {
		return err
	}
	free, _ := g.room()
	unexplained := protocol.AsProblem(err).Code == protocol.ErrInternal && !errors.Is(err, cluster.ErrMoved)
	if errors.Is(err, syscall.ENOSPC) || unexplained && free < g.Reserve/8 {
		return errors.Join(g.tooFull(free, 0), err)
	}
	return err
}

func (g *Guard) heldBy(tenant string) int64 {
	g.mu.Lock()
	held, known := g.stored[tenant]
	g.mu.Unlock()
	if !known && g.Stored != nil {
		held = g.Stored(tenant)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stored == nil {
		g.stored = map[string]int64{}
	}
	g.stored[tenant] = held
	for m := range g.machines {
		if m.tenant == tenant {
			held += max(0, m.held)
		}
	}
	return held
}

// Run watches the disk until ctx ends.
func (g *Guard) Run(ctx context.Context) {
	defer os.Remove(g.Ballast)
	var measuredAt int64 // the room that was free then
	for {
		free, used := g.room()
		g.noteRoom(free)
		changed := max(free-measuredAt, measuredAt-free) > free/remeasureFraction
		switch {
		case changed:
			measuredAt = free
			g.measure()
			g.judge(free, used)
		case free < g.Reserve || g.anyWaits():
			g.judge(free, used)
		}
		if cluster.Sleep(ctx, lookEvery) != nil {
			return
		}
	}
}

func (g *Guard) noteRoom(free int64) {
	full := free < g.Reserve
	switch was := g.full.Swap(full); {
	case full && !was:
		g.Log.Error("the disk is full: sessions are refused, and guests that write wait",
			"folder", g.Dir, "free_mib", free>>20, "disk_reserve_mib", g.Reserve>>20)
	case was && !full:
		g.Log.Info("the disk has room again", "folder", g.Dir, "free_mib", free>>20)
	}
	ballast := min(g.Reserve/4, mostBallast)
	if g.Ballast != "" && free >= g.Reserve+2*ballast && g.ballasted.CompareAndSwap(false, true) {
		if err := allocate(g.Ballast, ballast); err != nil {
			g.Log.Warn("cannot keep room back for deletes on a full disk", "error", err)
		}
	}
}

func allocate(path string, bytes int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	return unix.Fallocate(int(file.Fd()), 0, 0, bytes)
}

func (g *Guard) watched() []*Machine {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.machines))
}

func (g *Guard) anyWaits() bool {
	return slices.ContainsFunc(g.watched(), func(m *Machine) bool { return m.Wait() != nil })
}

func (g *Guard) measure() {
	const noise = 1 << 20
	for _, m := range g.watched() {
		held := m.measure()
		g.mu.Lock()
		m.growing = m.growing && m.wait != nil || m.held >= 0 && held > m.held+noise
		if m.held < 0 || m.growing || held < m.held {
			m.held = held
		}
		g.mu.Unlock()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	clear(g.stored)
}

func (g *Guard) judge(free, used int64) {
	held := map[string]int64{}
	for _, m := range g.watched() {
		if _, known := held[m.tenant]; !known && used > g.mostHeld(free) {
			held[m.tenant] = g.heldBy(m.tenant)
		}
		g.mu.Lock()
		wait := g.mayRun(space{free, held[m.tenant]}, m.growing)
		changed := (wait == nil) != (m.wait == nil)
		m.wait = wait
		g.mu.Unlock()
		if changed {
			m.changed()
		}
	}
}
