package sshserver

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

const (
	// busyTimeout is how long a request waits for its turn among the session's other file requests.
	busyTimeout = time.Minute
	busyRetry   = 200 * time.Millisecond
	// maxCuts is how often one request for data is made again.
	maxCuts = 4
)

// inTurn repeats a request about the path for as long as the session is too busy to begin it.
func (f *files) inTurn(path string, request func() error) error {
	if path == "" { // as a handle has it
		return errRemoved
	}
	// Past this check, the only limit that a request can exceed is that on how many there are.
	if err := protocol.CheckPath("a path", path); err != nil {
		return err
	}
	for deadline := time.Now().Add(busyTimeout); ; {
		err := request()
		if !errors.Is(err, protocol.ErrLimitExceeded) || time.Now().After(deadline) {
			return err
		}
		if cluster.Sleep(f.ctx, busyRetry/2+rand.N(busyRetry)) != nil {
			return err
		}
	}
}

// transfer is inTurn for a request that is also safe to repeat after a stopping host has cut it.
func (f *files) transfer(path string, request func() error) error {
	for cuts := 0; ; cuts++ {
		err := f.inTurn(path, request)
		if !errors.Is(err, protocol.ErrInterrupted) || cuts == maxCuts || f.ctx.Err() != nil {
			return err
		}
	}
}
