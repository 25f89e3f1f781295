package directory

import (
	"sync"
	"time"
)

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
