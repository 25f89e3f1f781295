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

// Tally is a count that a quota bounds. A Limit of zero is none.
type Tally struct {
	Name  string
	Limit int
}

// Tallies returns the two that count one kind of thing: the tenant's, and that of one of its users.
func Tallies(kind, user string, tenantLimit, userLimit int) []Tally {
	return []Tally{{kind, tenantLimit}, {fmt.Sprintf("%s:%.16x", kind, sha256.Sum256([]byte(user))), userLimit}}
}

// Exceeded is the problem of the one of [Tallies] that is full.
func Exceeded(code protocol.Code, tallies []Tally, full int, what string) error {
	return code.Errorf("the %s may have %d %s", []string{"tenant", "user"}[full], tallies[full].Limit, what)
}

// Keep counts a member that has been taken until release is called, or for ttl after this process dies.
// It outlasts a wipe.
func Keep(d Directory, tenant string, tallies []Tally, ttl time.Duration, member string) (release func()) {
	tallies = slices.Clone(tallies)
	for i := range tallies {
		tallies[i].Limit = 0
	}
	var mu sync.Mutex
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(ttl/3, func() {
		mu.Lock()
		defer mu.Unlock()
		if timer != nil {
			_, _ = d.Take(context.Background(), tenant, tallies, ttl, member) // or the next time
			timer.Reset(ttl / 3)
		}
	})
	return sync.OnceFunc(func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
		_ = d.Give(context.Background(), tenant, tallies, member) // or it runs out
	})
}

// tallyKeys share a hash tag, so that one script can have them all.
func tallyKeys(tenant string, tallies ...Tally) (keys []string) {
	for _, tally := range tallies {
		keys = append(keys, "berth:{tenant:"+tenant+"}:"+tally.Name)
	}
	return keys
}
