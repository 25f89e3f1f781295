package directory

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// Counter is a count that a quota bounds. A Limit of zero is none.
type Counter struct {
	Name  string
	Limit int
}

// Counters returns the two that count one kind of thing: the tenant's, and that of one of its users.
func Counters(kind, user string, tenantLimit, userLimit int) []Counter {
	return []Counter{{kind, tenantLimit}, {fmt.Sprintf("%s:%.16x", kind, sha256.Sum256([]byte(user))), userLimit}}
}

// Exceeded is the problem of the one of [Counters] that is full.
func Exceeded(code protocol.Code, counters []Counter, full int, what string) error {
	return code.Errorf("the %s may have %d %s", []string{"tenant", "user"}[full], counters[full].Limit, what)
}

// Keep counts a member that has been taken until release is called, or for ttl after this process dies.
// It outlasts a wipe.
func Keep(d Directory, tenant string, counters []Counter, ttl time.Duration, member string) (release func()) {
	counters = slices.Clone(counters)
	for i := range counters {
		counters[i].Limit = 0
	}
	var mu sync.Mutex
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(ttl/3, func() {
		mu.Lock()
		defer mu.Unlock()
		if timer != nil {
			_, _ = d.Take(context.Background(), tenant, counters, ttl, member) // or the next time
			timer.Reset(ttl / 3)
		}
	})
	return sync.OnceFunc(func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
		_ = d.Give(context.Background(), tenant, counters, member) // or it runs out
	})
}

// counterKeys share a hash tag, so that one script can have them all.
func counterKeys(tenant string, counters ...Counter) (keys []string) {
	for _, counter := range counters {
		keys = append(keys, "berth:{tenant:"+tenant+"}:"+counter.Name)
	}
	return keys
}
