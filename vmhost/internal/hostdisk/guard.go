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

// Use is what a machine takes: its guest's files, the copies for its checkpoints, and what the bucket has of it.
type Use struct{ Files, Copies, Stored int64 }

// Machine is one that a guard watches.
type Machine struct {
	guard   *Guard
	tenant  string
	brings  int64
	measure func() Use
	changed func(*Machine)

	// Guarded by the guard's lock.
	use     Use
	least   int64 // the smallest that its files have been since they last grew, or -1
	growing bool  // between the last two measures, or when it was told to wait
	wait    error
}

// Watch has changed called whenever the disk gives [Machine.Wait] a new answer. A machine may still be loading the
// bytes that it brings, which is not growth.
func (g *Guard) Watch(tenant string, brings int64, measure func() Use, changed func(*Machine)) *Machine {
	m := &Machine{guard: g, tenant: tenant, brings: brings, measure: measure, changed: changed, least: -1}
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

// Reprieve lets a guest that waits for its tenant's share run until it is seen to grow again, so that its user can
// stop a writer or remove files. That ends half-way between the share and all of the room.
func (m *Machine) Reprieve() {
	g := m.guard
	if m.Wait() == nil {
		return
	}
	free, _ := g.room()
	if g.lenient().mayGrow(g.spaceOf(m.tenant, free)) != nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	m.growing, m.wait = false, nil
}

// Close ends the watch.
func (m *Machine) Close() {
	m.guard.mu.Lock()
	defer m.guard.mu.Unlock()
	delete(m.guard.machines, m)
	m.wait = nil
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

// Admit returns why a tenant may not start a machine that brings that many bytes. A session that exists is
// treated as for [Machine.Reprieve].
func (g *Guard) Admit(tenant string, bytes int64, exists bool) error {
	free, used := g.room()
	switch {
	case free-bytes < g.Reserve:
		return g.tooFull(free, bytes)
	case g.roomForAll(free, used):
		return nil
	case exists:
		return g.lenient().mayGrow(g.spaceOf(tenant, free))
	}
	return g.mayGrow(g.spaceOf(tenant, free))
}

// roomForAll reports whether no tenant can be past its share, even if all that is used is in its machines.
func (g *Guard) roomForAll(free, used int64) bool {
	const mostCopies = 3
	return g.mayGrow(space{free, used, mostCopies * used}) == nil
}

// RoomAboveHalfReserve returns an error unless that many bytes can be taken for a moment, and leave that much.
func (g *Guard) RoomAboveHalfReserve(bytes int64) error { return g.leaves(bytes, g.Reserve/2) }

// RoomAtAll returns an error unless that many bytes are free, if need be once the ballast has gone.
func (g *Guard) RoomAtAll(bytes int64) error {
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

func (g *Guard) spaceOf(tenant string, free int64) space {
	g.mu.Lock()
	stored, known := g.stored[tenant]
	g.mu.Unlock()
	if !known && g.Stored != nil {
		stored = g.Stored(tenant)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stored == nil {
		g.stored = map[string]int64{}
	}
	g.stored[tenant] = stored
	s := space{free, stored, stored}
	for m := range g.machines {
		if m.tenant != tenant {
			continue
		}
		s.held += m.use.Files + m.use.Copies
		s.claimed += m.use.Files + max(m.use.Files, m.use.Copies)
		if g.Stored != nil {
			s.claimed += max(0, m.use.Files-m.use.Stored)
		}
	}
	return s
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
		use := m.measure()
		g.mu.Lock()
		shrank := use.Files < min(m.use.Files, m.least)
		m.use = use
		m.growing = m.growing && m.wait != nil || m.least >= 0 && use.Files > m.least+noise
		switch {
		case m.least < 0:
			m.least = max(use.Files, m.brings)
		case m.growing || shrank:
			m.least = use.Files
		}
		g.mu.Unlock()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	clear(g.stored)
}

func (g *Guard) judge(free, used int64) {
	spaces := map[string]space{}
	for _, m := range g.watched() {
		s, known := spaces[m.tenant]
		if !known {
			s = space{free: free}
			if !g.roomForAll(free, used) {
				s = g.spaceOf(m.tenant, free)
			}
			spaces[m.tenant] = s
		}
		g.mu.Lock()
		wait := g.mayRun(s, m.growing)
		changed := (wait == nil) != (m.wait == nil)
		m.wait = wait
		g.mu.Unlock()
		if changed {
			m.changed(m)
		}
	}
}
