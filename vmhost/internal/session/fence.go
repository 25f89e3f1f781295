//go:build linux

package session

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/lease"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// fence lets a guest run only under a valid lease. When that lapses it freezes the guest from a goroutine of its
// own, whatever else the session is waiting for. It is safe for concurrent use, and is a guest.Instance.
type fence struct {
	runtime.Instance
	lease   *lease.Lease
	timeout time.Duration // of a freeze
	log     *slog.Logger

	mu      sync.Mutex
	running atomic.Bool // changed under mu
	stream  net.Conn    // the last that was dialled, or nil
	disarm  func() bool // while it is running
}

// Frozen never waits.
func (f *fence) Frozen() bool { return !f.running.Load() }

func (f *fence) Dial(ctx context.Context) (conn net.Conn, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.Frozen() {
		return nil, lease.ErrLapsed
	}
	f.stream, err = f.Instance.Dial(ctx)
	return f.stream, err
}

// Thaw reports [lease.ErrLapsed] if the guest may not run.
func (f *fence) Thaw(ctx context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.Frozen() {
		return nil
	}
	leased := f.lease.Context()
	if !f.lease.Valid() || leased.Err() != nil {
		return lease.ErrLapsed
	}
	if err := f.Instance.Thaw(ctx); err != nil {
		return err
	}
	f.running.Store(true)
	f.disarm = context.AfterFunc(leased, f.freezeUnasked)
	return nil
}

// Nudge lets a guest go on that its VMM has stopped for want of room on the host's disk.
func (f *fence) Nudge(ctx context.Context) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.Frozen() {
		_ = f.Instance.Thaw(ctx) // or it is found to hang
	}
}

// Freeze closes the stream first. A machine that cannot be frozen is killed.
func (f *fence) Freeze() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.Frozen() {
		return nil
	}
	f.disarm()
	if f.stream != nil {
		_ = f.stream.Close() // it may be closed already
	}
	ctx, cancel := context.WithTimeout(context.Background(), f.timeout)
	defer cancel()
	defer f.running.Store(false)
	if err := f.Instance.Freeze(ctx); err != nil {
		_ = f.Close() // whoever ends the machine reports what this leaves
		return fmt.Errorf("freeze the machine: %w", err)
	}
	return nil
}

func (f *fence) freezeUnasked() {
	if err := f.Freeze(); err != nil {
		f.log.Warn("killed a machine that had to stand still", "error", err)
	}
}

// end is for a machine that is about to be closed. It waits for a freeze that is under way.
func (f *fence) end() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.Frozen() {
		f.disarm()
	}
	f.running.Store(false)
}
