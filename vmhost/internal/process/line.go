package process

import (
	"context"
	"errors"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/queue"
	"github.com/berth-sh/berth/vmhost/internal/guestconn"
)

// How many starts may wait for a running process to end, and for how long.
const (
	maxWaiting    = 1024
	startPatience = 2 * time.Minute
)

// maxStarting bounds the starts that the agent is asked for at once. It answers them one by one, and
// other requests in between: behind a whole burst, a slow guest would seem to have hung.
const maxStarting = 4

// errMustWait says that the table is full, or that other starts came first.
var errMustWait = errors.New("the start must wait for its turn")

const tableFull = "the session already runs %d terminals, commands and watches, and "

var (
	errLineFull = protocol.ErrLimitExceeded.Errorf(tableFull+"%d more wait", MaxRunning, maxWaiting)
	errNoneEnds = protocol.ErrLimitExceeded.Errorf(
		tableFull+"no place came free in %s; kill some", MaxRunning, startPatience)
)

// newLine has one place, for the start that is next. The list counts the processes, since it outlives the host.
func newLine() *queue.Queue {
	return queue.New(queue.Limit{Places: 1, Waiting: maxWaiting - 1, Patience: startPatience})
}

// mustWait needs the lock.
func (t *Table) mustWait(isNext bool) bool {
	if t.line == nil {
		t.line = newLine()
	}
	return t.list.full() || !isNext && t.line.Len() > 0
}

func (l *List) full() bool { return len(withoutCells(l.live())) >= MaxRunning }

// addInTurn follows [errMustWait]. It keeps the session awake as a wait for a result does, and so holds up no pause.
func (t *Table) addInTurn(
	ctx context.Context, request protocol.ProcessRequest, stillAllowed func() error,
) (p *Process, added bool, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, startPatience, errNoneEnds)
	defer cancel()
	leave, err := t.line.Enter(ctx)
	if err != nil && ctx.Err() == nil {
		return nil, false, errLineFull
	}
	if err != nil {
		return nil, false, err
	}
	defer leave()
	for {
		err := t.await(ctx, func(State) bool {
			return t.list == nil || !t.list.full() || t.list.find(request.ID) != nil
		})
		if err != nil {
			return nil, false, err
		}
		if err := stillAllowed(); err != nil {
			return nil, false, err
		}
		p, added, err = t.findOrAdd(ctx, request, true)
		if !errors.Is(err, errMustWait) {
			return p, added, err
		}
	}
}

// takeStartTurn waits until the agent may be asked for a start. It reports false if the link ends first.
func (t *Table) takeStartTurn(c *guestconn.Conn) (end func(), linked bool) {
	t.Lock.Lock()
	if t.starting == nil {
		t.starting = make(chan struct{}, maxStarting)
	}
	starting := t.starting
	t.Lock.Unlock()
	select {
	case starting <- struct{}{}:
		return func() { <-starting }, true
	case <-c.Link.Done():
		return nil, false
	}
}
