package files

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/queue"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// A session serves few requests at once, since each takes memory in its guest. They wait in three lanes,
// so that a small one never waits for a long one.
const (
	smallPlaces    = 8
	transferPlaces = 16
	scanPlaces     = 4
	maxWaiting     = 2048 // in each lane
	patience       = 2 * time.Minute

	// smallBytes is the most data in a small request.
	smallBytes = 256 << 10
	// A caller who moves less than that in slowPeriod loses its place to one that waits.
	slowPeriod = 20 * time.Second
)

var errTooSlow = protocol.ErrInterrupted.Errorf(
	"the transfer moved less than %d bytes in %s while other requests waited for its place", smallBytes, slowPeriod)

type lane struct {
	*queue.Queue
	places int
}

func newLane(what string, places int) lane {
	return lane{queue.New(queue.Limit{What: what, Places: places, Waiting: maxWaiting, Patience: patience}), places}
}

type lanes struct{ small, transfers, scans lane }

func newLanes() lanes {
	return lanes{
		small:     newLane("the session's small file requests", smallPlaces),
		transfers: newLane("the session's file transfers", transferPlaces),
		scans:     newLane("the session's searches, edits and recursive file requests", scanPlaces),
	}
}

// choose returns the lane of a request that sends length bytes, or any number if that is -1.
// A read starts as small, since only the guest knows better.
func (l lanes) choose(request guest.File, length int64) lane {
	switch op := request.Op; {
	case op == guest.OpFind, op == guest.OpSearch, op == guest.OpEdit, request.Recursive,
		op == guest.OpStat && request.WithVersion:
		return l.scans
	case op == guest.OpPack, length < 0, length > smallBytes:
		return l.transfers
	}
	return l.small
}

// place is one request's turn.
type place struct {
	// moved counts the caller's bytes in this period. withCaller is set while the request waits for the caller.
	moved      atomic.Int64
	withCaller atomic.Bool
	cancel     context.CancelCauseFunc

	mu    sync.Mutex
	lane  lane
	leave func() // nil once it has
	check *time.Timer
}

// enter waits for a place, which the caller closes. The context ends if the place is lost.
func (l lane) enter(ctx context.Context) (context.Context, *place, error) {
	leave, err := l.Enter(ctx)
	if err != nil {
		return nil, nil, err
	}
	p := &place{lane: l, leave: leave}
	ctx, p.cancel = context.WithCancelCause(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.check = time.AfterFunc(slowPeriod, p.checkPace)
	return ctx, p, nil
}

// checkPace frees the place itself, since the request may be stuck in a call to its caller.
func (p *place) checkPace() {
	p.mu.Lock()
	defer p.mu.Unlock()
	slow := p.moved.Swap(0) < smallBytes && p.withCaller.Load()
	switch {
	case p.leave == nil:
	case slow && p.lane.Len() > p.lane.places:
		p.cancel(errTooSlow)
		p.leave()
	default:
		p.check.Reset(slowPeriod)
	}
}

// moveTo changes lanes, unless it would have to wait.
func (p *place) moveTo(ctx context.Context, to lane) bool {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
	defer cancel()
	leave, err := to.Enter(ctx)
	if err != nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.leave()
	p.lane, p.leave = to, leave
	return true
}

func (p *place) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.check.Stop()
	p.cancel(nil)
	p.leave()
	p.leave = nil
}

// paced is a Read or a Write of the caller's, which counts towards its pace.
type paced struct {
	place *place
	call  func([]byte) (int, error)
}

func (c paced) Read(data []byte) (int, error) { return c.Write(data) }

func (c paced) Write(data []byte) (int, error) {
	c.place.withCaller.Store(true)
	defer c.place.withCaller.Store(false)
	n, err := c.call(data)
	c.place.moved.Add(int64(n))
	return n, err
}
