package relay

import (
	"context"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/directory"
)

const (
	recheckEvery = 5 * time.Second
	// recheckMost sessions are looked at each time, in turn,
	// so that neither a gateway nor the directory does more for more.
	recheckMost  = 2000
	recheckBatch = 500
	// relinkEvery spaces out the links that sockets make when the directory has lost track of them all.
	relinkEvery = 5 * time.Millisecond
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
	parked map[string]*parkedSession // by session
}

// parkedSession is a session that relays wait for.
type parkedSession struct {
	waiting map[*trigger]int64 // whom to wake, past which revision
	unsure  bool               // the directory could not be asked about it
}

// NewParking returns a parking place that works while Run does.
func NewParking(d directory.Directory, log *slog.Logger) *Parking {
	return &Parking{directory: d, log: log, parked: map[string]*parkedSession{}}
}

// Run listens for changes, and looks for those that it missed, until ctx ends.
func (p *Parking) Run(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { p.directory.Watch(ctx, p.changed) })
	ticks := time.Tick(recheckEvery)
	for due := []string(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if len(due) == 0 {
			due = p.sessions()
		}
		turn := due[:min(len(due), recheckMost)]
		due = due[len(turn):]
		for batch := range slices.Chunk(turn, recheckBatch) {
			p.recheck(ctx, batch)
		}
	}
}

func (p *Parking) sessions() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.parked))
}

func (p *Parking) recheck(ctx context.Context, sessions []string) {
	routes, err := p.directory.Lookup(ctx, sessions...)
	if err != nil {
		p.log.Debug("cannot check on sleeping sessions", "error", err)
		p.markUnsure(p.sessions()...)
	}
	for i, route := range routes {
		switch parked, unsure := p.takeUnsure(sessions[i]); {
		case !parked:
		case !unsure && route.Change.Revision > 0:
			p.changed(route.Change)
		case cluster.Sleep(ctx, relinkEvery) == nil:
			p.changed(anyChange(sessions[i]))
		}
	}
}

func (p *Parking) takeUnsure(session string) (parked, unsure bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.parked[session]
	if s != nil {
		unsure = s.unsure
		s.unsure = false
	}
	return s != nil, unsure
}

func anyChange(session string) directory.Change {
	return directory.Change{Session: session, Revision: math.MaxInt64}
}

func (p *Parking) markUnsure(sessions ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, session := range sessions {
		if s := p.parked[session]; s != nil {
			s.unsure = true
		}
	}
}

// checkSince looks for a change since the one that a host spoke of, and leaves that one in a directory that has none.
func (p *Parking) checkSince(ctx context.Context, known directory.Change) {
	switch routes, err := p.directory.Lookup(ctx, known.Session); {
	case err != nil:
		p.markUnsure(known.Session)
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
	if s := p.parked[change.Session]; s != nil {
		for wake, revision := range s.waiting {
			if change.Revision > revision {
				wake.fire()
			}
		}
	}
}

// park fires the trigger once the session's record is past revision, until leave is called.
func (p *Parking) park(ctx context.Context, session string, revision int64, wake *trigger) (leave func()) {
	p.mu.Lock()
	if p.parked[session] == nil {
		p.parked[session] = &parkedSession{waiting: map[*trigger]int64{}}
	}
	s := p.parked[session]
	s.waiting[wake] = revision
	p.mu.Unlock()
	p.checkSince(ctx, directory.Change{Session: session, Revision: revision})
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(s.waiting, wake)
		if len(s.waiting) == 0 {
			delete(p.parked, session)
		}
	}
}

// trigger says that a relay needs a host. Waiting for it takes no goroutine.
type trigger struct {
	mu       sync.Mutex
	fired    bool
	callback func()
}

// fire never blocks.
func (t *trigger) fire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fired = true
	if t.callback != nil {
		go t.callback()
		t.callback = nil
	}
}

func (t *trigger) clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fired = false
}

// await calls callback once, in a new goroutine, as soon as the trigger has fired since it was cleared.
func (t *trigger) await(callback func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.fired {
		go callback()
	} else {
		t.callback = callback
	}
}
