//go:build linux

package session

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// longestTurn is when a turn passes on though its holder has not finished, as when that waits for a download.
const longestTurn = 5 * time.Second

// turns lets a rush through a few at a time, in order of arrival. All at once, they
// would starve the host and flood the bucket until leases lapsed and every one failed.
type turns chan struct{}

// take waits for a turn, which lasts until end is called.
func (t turns) take(ctx context.Context) (end func(), err error) {
	select {
	case t <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	pass := sync.OnceFunc(func() { <-t })
	overdue := time.AfterFunc(longestTurn, pass)
	return func() {
		overdue.Stop()
		pass()
	}, nil
}

// rush is the turns of one host.
type rush struct {
	// lookups are for the reads with which creates begin, and starts for machines from their restore to their first answer.
	lookups, starts turns
}

func newRush() rush {
	return rush{lookups: make(turns, 4*runtime.NumCPU()), starts: make(turns, max(2, runtime.NumCPU()))}
}
