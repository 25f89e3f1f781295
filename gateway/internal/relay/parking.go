package relay

import (
	"context"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol/cluster/directory"
)

const (
	recheckEvery = 5 * time.Second
	recheckBatch = 500
	// doubtEvery spaces out the links that sockets make when the directory has lost track of them all.
	doubtEvery = 5 * time.Millisecond
)

// Parking wakes the relays of sleeping sessions when their records change.
// They hold no link to a host meanwhile, so they cost no host anything.
//
// The directory has a change for every parked session. If that is gone, or the directory
// could not be asked, news may have been lost, and the relay is woken to ask a host.
type Parking struct {
	directory directory.Directory
	log       *slog.Logger

	mu     sync.Mutex
	parked map[string]map[chan<- struct{}]int64 // by session: whom to wake, past which revision
	unsure map[string]bool                      // parked sessions about which the directory could not be asked
}

// NewParking returns a parking place that works while Run does.
func NewParking(d directory.Directory, log *slog.Logger) *Parking {
	return &Parking{directory: d, log: log, parked: map[string]map[chan<- struct{}]int64{}, unsure: map[string]bool{}}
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
			p.recheck(ctx, batch)
		}
	}
}

func (p *Parking) recheck(ctx context.Context, sessions []string) {
	routes, err := p.directory.Lookup(ctx, sessions...)
	if err != nil {
		p.log.Debug("cannot check on sleeping sessions", "error", err)
		p.doubt(sessions...)
	}
	for i, route := range routes {
		session := sessions[i]
		p.mu.Lock()
		unsure := p.unsure[session]
		delete(p.unsure, session)
		p.mu.Unlock()
		if !unsure && route.Change.Revision > 0 {
			p.changed(route.Change)
		} else if sleep(ctx, doubtEvery) == nil {
			p.changed(anyChange(session))
		}
	}
}

func anyChange(session string) directory.Change {
	return directory.Change{Session: session, Revision: math.MaxInt64}
}

func (p *Parking) doubt(sessions ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, session := range sessions {
		if p.parked[session] != nil {
			p.unsure[session] = true
		}
	}
}

// anchor looks for a change since the one that a host spoke of, and leaves that one in a directory that has none.
func (p *Parking) anchor(ctx context.Context, known directory.Change) {
	switch routes, err := p.directory.Lookup(ctx, known.Session); {
	case err != nil:
		p.doubt(known.Session)
	case routes[0].Change.Revision > 0:
		p.changed(routes[0].Change)
	case routes[0].Holder != "": // a wake that Redis has forgotten
		p.changed(anyChange(known.Session))
	default:
		_ = p.directory.Publish(ctx, known) // or the next recheck wakes the relay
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
	p.anchor(ctx, directory.Change{Session: session, Revision: revision})
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if delete(p.parked[session], wake); len(p.parked[session]) == 0 {
			delete(p.parked, session)
			delete(p.unsure, session)
		}
	}
}

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
