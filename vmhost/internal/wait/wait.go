// Package wait has the ways in which the parts of a vmhost wait for a change and for their turn.
package wait

import (
	"context"
	"sync"
	"time"
)

// Monitor is a lock under which one can learn of the next change to what it guards. The zero Monitor is ready.
type Monitor struct {
	sync.Mutex
	version int64
	changed chan struct{}
}

// Change makes an edit under the lock, and tells those who wait.
func (m *Monitor) Change(edit func()) {
	m.Lock()
	defer m.Unlock()
	edit()
	m.Notify()
}

// Notify tells those who wait of an edit. It needs the lock.
func (m *Monitor) Notify() {
	m.version++
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// Version counts the changes so far. It needs the lock.
func (m *Monitor) Version() int64 { return m.version }

// Changed returns a channel that is closed at the next change. It needs the lock.
func (m *Monitor) Changed() <-chan struct{} {
	if m.changed == nil {
		m.changed = make(chan struct{})
	}
	return m.changed
}

// longestTurn is when a turn passes on though its holder has not finished, as when that waits for a download.
const longestTurn = 5 * time.Second

// Turns lets a burst through as many at a time as its capacity, in order of arrival. All at once,
// they would starve the host and flood the bucket until leases lapsed and every one failed.
type Turns chan struct{}

// Take waits for a turn, which lasts until end is first called.
func (t Turns) Take(ctx context.Context) (end func(), err error) {
	select {
	case t <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	pass := sync.OnceFunc(func() { <-t })
	overdue := time.AfterFunc(longestTurn, pass)
	return func() {
		overdue.Stop()
		pass()
	}, nil
}
