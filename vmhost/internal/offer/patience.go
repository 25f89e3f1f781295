package offer

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// forgetAfter bounds how many refusals are remembered.
const forgetAfter = 7 * 24 * time.Hour

// Patience knows how much longer a session whose memory does not load here is to wait for a host on which it does.
type Patience struct {
	directory directory.Directory
	wait      time.Duration
	started   time.Time

	mu      sync.Mutex
	seen    map[string]time.Time // when a host was last listed with a platform
	refused map[string]time.Time // when a runtime here first refused a saved machine of its own platform
}

// NewPatience takes every platform to have been seen just now: hosts may be on their way up.
func NewPatience(d directory.Directory, wait time.Duration) *Patience {
	return &Patience{
		directory: d, wait: wait, started: time.Now(), seen: map[string]time.Time{}, refused: map[string]time.Time{},
	}
}

// Note takes in a listing of the hosts.
func (p *Patience) Note(hosts []directory.Host) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, host := range hosts {
		for _, offered := range host.Runtimes {
			if !host.Draining {
				p.seen[offered.Platform] = time.Now()
			}
		}
	}
}

// Left returns how much longer a platform that this host lacks is waited for. It is not positive once that is over.
func (p *Patience) Left(ctx context.Context, platform runtime.Platform) time.Duration {
	const leastWhileOffered = time.Second
	asked := time.Now()
	hosts, err := p.directory.Hosts(ctx)
	p.Note(hosts)
	p.mu.Lock()
	defer p.mu.Unlock()
	last, seen := p.seen[platform.String()]
	if err != nil || seen && !last.Before(asked) {
		return max(p.wait, leastWhileOffered)
	}
	if !seen {
		last = p.started
	}
	return time.Until(last.Add(p.wait))
}

// Refused notes that a runtime here has refused the saved machine with that name, though its platform is the same.
// It returns how much longer other hosts get to load it.
func (p *Patience) Refused(name string) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.refused, func(_ string, at time.Time) bool { return time.Since(at) > forgetAfter })
	if p.refused[name].IsZero() {
		p.refused[name] = time.Now()
	}
	return time.Until(p.refused[name].Add(p.wait))
}

// GaveUp reports whether the wait that Refused began is over.
func (p *Patience) GaveUp(name string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	at, refused := p.refused[name]
	return refused && time.Since(at) >= p.wait
}
