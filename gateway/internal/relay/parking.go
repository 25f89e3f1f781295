package relay

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol/cluster/directory"
)

const (
	recheckEvery = 5 * time.Second
	recheckBatch = 500
)

// Parking wakes the relays of sleeping sessions when their records change.
// They hold no link to a host meanwhile, so they cost no host anything.
type Parking struct {
	directory directory.Directory
	log       *slog.Logger

	mu     sync.Mutex
	parked map[string]map[chan<- struct{}]int64 // by session: whom to wake, past which revision
}

// NewParking returns a parking place that works while Run does.
func NewParking(d directory.Directory, log *slog.Logger) *Parking {
	return &Parking{directory: d, log: log, parked: map[string]map[chan<- struct{}]int64{}}
}

// Run listens for changes, and looks for those that it missed, until ctx ends.
func (p *Parking) Run(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { p.directory.Watch(ctx, p.changed) })
	ticker := time.NewTicker(recheckEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		p.mu.Lock()
		sessions := slices.Collect(maps.Keys(p.parked))
		p.mu.Unlock()
		for batch := range slices.Chunk(sessions, recheckBatch) {
			p.recheck(ctx, batch...)
		}
	}
}

func (p *Parking) recheck(ctx context.Context, sessions ...string) {
	routes, err := p.directory.Lookup(ctx, sessions...)
	if err != nil && ctx.Err() == nil {
		p.log.Warn("cannot check on sleeping sessions", "error", err)
	}
	for i, route := range routes {
		change := directory.Change{Session: sessions[i], Revision: route.Change.Revision}
		// A lease with no change beside it is a wake that Redis has forgotten.
		if route.Holder != "" && change.Revision == 0 {
			change.Revision = 1<<63 - 1
		}
		p.changed(change)
	}
}

func (p *Parking) changed(change directory.Change) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for wake, revision := range p.parked[change.Session] {
		if change.Revision > revision {
			nudge(wake)
		}
	}
}

// park nudges wake once the session's record is past revision, until leave is called.
func (p *Parking) park(ctx context.Context, session string, revision int64, wake chan<- struct{}) (leave func()) {
	p.mu.Lock()
	if p.parked[session] == nil {
		p.parked[session] = map[chan<- struct{}]int64{}
	}
	p.parked[session][wake] = revision
	p.mu.Unlock()
	p.recheck(ctx, session) // it may have changed since the host said so
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if delete(p.parked[session], wake); len(p.parked[session]) == 0 {
			delete(p.parked, session)
		}
	}
}

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
