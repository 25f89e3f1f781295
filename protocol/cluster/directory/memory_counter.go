package directory

import (
	"context"
	"time"
)

// members is a counter: the deadline of each member. None is before first, or after last.
type members struct {
	deadlines   map[string]time.Time
	first, last time.Time
}

// counter looks through the members only when one may have run out.
func (m *memory) counter(key string) *members {
	found, ok := m.counters.get(key)
	if !ok {
		return &members{deadlines: map[string]time.Time{}}
	}
	if now := time.Now(); !now.Before(found.first) {
		found.first = found.last
		for name, deadline := range found.deadlines {
			if !now.Before(deadline) {
				delete(found.deadlines, name)
			} else if deadline.Before(found.first) {
				found.first = deadline
			}
		}
	}
	return found
}

// fits reports whether the names may be added within the limit.
func (s *members) fits(names []string, limit int) bool {
	added := 0
	for _, name := range names {
		if s.deadlines[name].IsZero() {
			added++
		}
	}
	return limit <= 0 || added == 0 || len(s.deadlines)+added <= limit
}

func (m *memory) Take(
	ctx context.Context, tenant string, counters []Counter, ttl time.Duration, names ...string,
) (full int, err error) {
	full = -1
	keys := counterKeys(tenant, counters...)
	if err := checkTTL(ttl); err != nil {
		return full, err
	}
	err = m.locked(ctx, func() {
		found := make([]*members, len(keys))
		for i, key := range keys {
			found[i] = m.counter(key)
			if !found[i].fits(names, counters[i].Limit) {
				full = i
				return
			}
		}
		deadline := time.Now().Add(ttl)
		for i, key := range keys {
			for _, name := range names {
				found[i].deadlines[name] = deadline
			}
			if deadline.Before(found[i].first) {
				found[i].first = deadline
			}
			if deadline.After(found[i].last) {
				found[i].last = deadline
				m.counters.set(key, found[i], ttl)
			}
		}
	})
	return full, err
}

func (m *memory) Give(ctx context.Context, tenant string, counters []Counter, member string) error {
	return m.locked(ctx, func() {
		for _, key := range counterKeys(tenant, counters...) {
			delete(m.counter(key).deadlines, member)
		}
	})
}

func (m *memory) Count(ctx context.Context, tenant, counter string) (n int, err error) {
	err = m.locked(ctx, func() { n = len(m.counter(counterKeys(tenant, Counter{Name: counter})[0]).deadlines) })
	return n, err
}
