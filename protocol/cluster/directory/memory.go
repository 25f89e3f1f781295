package directory

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"
)

// watchQueue is how many changes may wait for one watcher. It misses any more.
const watchQueue = 4096

var errClosed = errors.New("the directory is closed")

type memory struct {
	closed chan struct{}

	mu       sync.Mutex // guards the rest
	hosts    expiring[Host]
	leases   expiring[string]
	changes  expiring[Change]
	counters expiring[*members]
	watchers map[chan Change]struct{}
}

// NewMemory returns a directory for a gateway and a vmhost in one process.
func NewMemory() Directory {
	m := &memory{closed: make(chan struct{}), watchers: map[chan Change]struct{}{}}
	m.hosts = newExpiring[Host](&m.mu)
	m.leases = newExpiring[string](&m.mu)
	m.changes = newExpiring[Change](&m.mu)
	m.counters = newExpiring[*members](&m.mu)
	return m
}

// locked runs step under the lock, unless ctx has ended or m is closed.
func (m *memory) locked(ctx context.Context, step func()) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	select {
	case <-m.closed:
		return errClosed
	case <-ctx.Done():
		return ctx.Err()
	default:
		step()
		return nil
	}
}

func (m *memory) Announce(ctx context.Context, host Host, ttl time.Duration) error {
	if err := checkHost(host, ttl); err != nil {
		return err
	}
	return m.locked(ctx, func() { m.hosts.set(host.ID, host, ttl) })
}

func (m *memory) Withdraw(ctx context.Context, host string) error {
	return m.locked(ctx, func() { m.hosts.remove(host) })
}

func (m *memory) Hosts(ctx context.Context) (hosts []Host, err error) {
	err = m.locked(ctx, func() {
		for id := range m.hosts.entries {
			if host, ok := m.hosts.get(id); ok {
				hosts = append(hosts, host)
			}
		}
	})
	sortByID(hosts)
	return hosts, err
}

func sortByID(hosts []Host) {
	slices.SortFunc(hosts, func(a, b Host) int { return strings.Compare(a.ID, b.ID) })
}

func (m *memory) Claim(ctx context.Context, session, host string, ttl time.Duration) (holder string, err error) {
	if err := checkLease(session, host, ttl); err != nil {
		return "", err
	}
	err = m.locked(ctx, func() {
		holder, _ = m.leases.get(session)
		if holder == "" || holder == host {
			m.leases.set(session, host, ttl)
			holder = host
		}
	})
	return holder, err
}

func (m *memory) Renew(ctx context.Context, session, host string, ttl time.Duration) (renewed bool, err error) {
	if err := checkLease(session, host, ttl); err != nil {
		return false, err
	}
	err = m.locked(ctx, func() {
		if holder, _ := m.leases.get(session); holder == host {
			m.leases.set(session, host, ttl)
			renewed = true
		}
	})
	return renewed, err
}

func (m *memory) Release(ctx context.Context, session, host string) error {
	return m.locked(ctx, func() {
		if holder, _ := m.leases.get(session); holder == host {
			m.leases.remove(session)
		}
	})
}

func (m *memory) Lookup(ctx context.Context, sessions ...string) (routes []Route, err error) {
	err = m.locked(ctx, func() {
		routes = make([]Route, len(sessions))
		for i, session := range sessions {
			routes[i].Holder, _ = m.leases.get(session)
			routes[i].Change, _ = m.changes.get(session)
		}
	})
	return routes, err
}

func (m *memory) Publish(ctx context.Context, change Change) error {
	if err := checkChange(change); err != nil {
		return err
	}
	return m.locked(ctx, func() {
		if last, _ := m.changes.get(change.Session); last.Revision <= change.Revision {
			m.changes.set(change.Session, change, ChangeTTL)
		}
		for queue := range m.watchers {
			select {
			case queue <- change:
			default:
			}
		}
	})
}

func (m *memory) Watch(ctx context.Context, seen func(Change)) {
	queue := make(chan Change, watchQueue)
	if m.locked(ctx, func() { m.watchers[queue] = struct{}{} }) != nil {
		return
	}
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.watchers, queue)
	}()
	for {
		select {
		case change := <-queue:
			seen(change)
		case <-ctx.Done():
			return
		case <-m.closed:
			return
		}
	}
}

func (m *memory) Close() error {
	// This fails only when m is closed already.
	_ = m.locked(context.Background(), func() {
		close(m.closed)
		m.hosts.clear()
		m.leases.clear()
		m.changes.clear()
		m.counters.clear()
	})
	return nil
}

// expiring is a map whose entries remove themselves, so that nothing ever scans
// it. Callers hold mu.
type expiring[V any] struct {
	mu      *sync.Mutex
	entries map[string]*entry[V]
}

type entry[V any] struct {
	value    V
	deadline time.Time
	timer    *time.Timer
}

func newExpiring[V any](mu *sync.Mutex) expiring[V] {
	return expiring[V]{mu: mu, entries: map[string]*entry[V]{}}
}

func (e expiring[V]) get(key string) (value V, ok bool) {
	if found := e.entries[key]; found != nil && time.Now().Before(found.deadline) {
		return found.value, true
	}
	return value, false
}

func (e expiring[V]) set(key string, value V, ttl time.Duration) {
	e.remove(key)
	added := &entry[V]{value: value, deadline: time.Now().Add(ttl)}
	added.timer = time.AfterFunc(ttl, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.entries[key] == added {
			delete(e.entries, key)
		}
	})
	e.entries[key] = added
}

func (e expiring[V]) remove(key string) {
	if found := e.entries[key]; found != nil {
		found.timer.Stop()
		delete(e.entries, key)
	}
}

func (e expiring[V]) clear() {
	for key := range e.entries {
		e.remove(key)
	}
}
