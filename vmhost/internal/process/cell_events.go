package process

import (
	"cmp"
	"context"
	"sync"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/cellreport"
	"github.com/berth-sh/berth/vmhost/internal/mask"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// FollowCell gives each a cell's events whose ids are above after, and keeps the session awake until the last.
// If the guest could not run the cell, it returns why.
func (p *Process) FollowCell(ctx context.Context, after int64, each func(protocol.CellEvent) error) error {
	return p.followCell(ctx, after, func(State) bool { return false }, each)
}

var errPutToSleep = protocol.ErrConflict.Errorf("the session was paused before the cell had been read to its end")

// FollowCellUntilPause is [Process.FollowCell] for a reader that must not undo a pause which was asked for, or the
// awake limit. At one it interrupts the cell, in the moment that a pause gives to requests, and fails.
func (p *Process) FollowCellUntilPause(ctx context.Context, after int64, each func(protocol.CellEvent) error) error {
	givesWay := func(state State) bool {
		if state.PutToSleep && state.Reachable {
			p.table.stopCellsNow([]*Process{p})
		}
		return state.PutToSleep
	}
	p.mu.Lock()
	late := givesWay(p.table.Guest.State())
	p.mu.Unlock()
	if late {
		return errPutToSleep
	}
	return p.followCell(ctx, after, givesWay, each)
}

// followCell calls givesWay under the lock, at each change.
func (p *Process) followCell(
	ctx context.Context, after int64, givesWay func(State) bool, each func(protocol.CellEvent) error,
) error {
	// Only a session that has been awake here knows its secrets.
	release, err := p.table.Guest.Hold(ctx)
	if err != nil {
		return err
	}
	release()
	wake := make(chan struct{}, 1)
	reader, err := p.logs[0].Follow(0, wake)
	if err != nil {
		return err
	}
	defer reader.Close()

	var waiting sync.WaitGroup
	defer waiting.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan error, 1)
	done := func(state State) bool { return !p.running() || givesWay(state) }
	waiting.Go(func() { ended <- p.table.await(ctx, done) })

	events := cellreport.NewReader(p.CellRecord(), p.cellMasks, func(event protocol.CellEvent) error {
		if event.ID <= after {
			return nil
		}
		return each(event)
	})
	for {
		last := p.Ended()
		if err := catchUp(ctx, reader, events); err != nil {
			return err
		}
		if last {
			break
		}
		select {
		case <-wake:
		case err := <-ended:
			// A session that ends takes its cells with it, which is an outcome too.
			if !p.Ended() {
				return cmp.Or[error](err, errPutToSleep)
			}
		}
	}
	p.mu.Lock()
	refusal, timeout := p.Cell.Refusal, p.Timeout
	p.mu.Unlock()
	if refusal != nil {
		return refusal
	}
	return events.End(p.CellRecord(), timeout)
}

func catchUp(ctx context.Context, reader *stream.Reader, events *cellreport.Reader) error {
	for !reader.CaughtUp() {
		chunk, err := reader.Read(ctx, protocol.MaxDataBytes)
		if err != nil {
			return err
		}
		if err := events.Write(chunk.Offset, chunk.Data); err != nil {
			return err
		}
	}
	return nil
}

func (p *Process) cellMasks() mask.Set {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.table.Guest.State().Record.Unmasked {
		return mask.Set{}
	}
	return p.table.Audit.Masks().ForCells()
}
