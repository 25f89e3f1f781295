package process

import (
	"context"
	"fmt"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/guestconn"
	"github.com/berth-sh/berth/vmhost/internal/mask"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// terminalHold is how long a terminal holds back what may be the start of a secret.
const terminalHold = 50 * time.Millisecond

// output takes one stream of a process from one connection into its log, masking secrets on the way.
// What it holds back is never acknowledged, so the agent sends that again on the next connection.
type output struct {
	process  *Process
	index    int
	ctx      context.Context
	unmasked bool
	ofCell   bool
	linkDone <-chan struct{}

	// Guarded by the process's logging.
	stream mask.Stream
	timer  *time.Timer // runs while a terminal holds something back
}

func (p *Process) newOutput(ctx context.Context, c *guestconn.Conn, index int) *output {
	p.logging.Lock()
	defer p.logging.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	pending := mask.Stream{Covered: p.Covered[index]}
	unmasked := p.table.Guest.State().Record.Unmasked || p.private
	return &output{
		process: p, index: index, ctx: ctx, unmasked: unmasked, ofCell: p.isCell(),
		linkDone: c.Link.Done(), stream: pending,
	}
}

func (o *output) masks() mask.Set {
	if o.unmasked {
		return mask.Set{}
	}
	if o.ofCell {
		return o.process.table.Audit.Masks().ForCellReports()
	}
	return o.process.table.Audit.Masks()
}

// lock takes the process's logging once the table is not sealed. It reports false if the link ends first.
func (o *output) lock() bool {
	for {
		o.process.logging.Lock()
		unsealed := o.process.table.unsealed.Load()
		if unsealed == nil {
			return true
		}
		o.process.logging.Unlock()
		select {
		case <-*unsealed:
		case <-o.linkDone:
			return false
		}
	}
}

func (o *output) write(m guest.Message) error {
	if !o.lock() {
		return guest.ErrLinkLost
	}
	defer o.process.logging.Unlock()
	expected := o.process.logs[o.index].End() + int64(o.stream.Held())
	if o.process.place(o.index, m.Offset, expected) != expected || len(m.Data) == 0 || len(m.Data) > guest.MaxData {
		return fmt.Errorf("%w: %d bytes of output at offset %d", guest.ErrGarbled, len(m.Data), m.Offset)
	}
	passed := o.masks().Write(&o.stream, m.Data)
	if len(passed) > 0 {
		o.stopTimer()
	}
	o.log(passed)
	if o.process.terminal && o.stream.Held() > 0 && o.timer == nil {
		var timer *time.Timer
		timer = time.AfterFunc(terminalHold, func() {
			if !o.lock() {
				return
			}
			defer o.process.logging.Unlock()
			if o.timer == timer {
				o.timer = nil
				o.log(o.masks().Flush(&o.stream))
			}
		})
		o.timer = timer
	}
	return nil
}

func (o *output) stopTimer() {
	if o.timer != nil {
		o.timer.Stop()
		o.timer = nil
	}
}

func (o *output) log(data []byte) {
	if len(data) == 0 {
		return
	}
	p, log := o.process, o.process.logs[o.index]
	p.setCovered(o.index, o.stream.Covered)
	offset := log.End()
	p.keepHead(o.index, offset, data)
	log.Append(o.ctx, data)
	step := p.ackEvery() / 2
	if offset/step != (offset+int64(len(data)))/step {
		stream.Signal(p.news)
	}
}

// close logs what is held back if the stream has ended, and otherwise leaves that for the next connection.
func (o *output) close(ended bool) {
	o.process.logging.Lock()
	defer o.process.logging.Unlock()
	o.stopTimer()
	if ended {
		o.log(o.masks().Flush(&o.stream))
	}
	o.process.setCovered(o.index, o.stream.Covered)
}

// place returns the offset in a log of the agent's offset. It needs the process's logging.
func (p *Process) place(index int, offset, expected int64) int64 {
	if p.Adopting[index] {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.Origin[index], p.Adopting[index] = expected-offset, false
	}
	return p.Origin[index] + offset
}

// setCovered needs the process's logging.
func (p *Process) setCovered(index, covered int) {
	if p.Covered[index] != covered {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.Covered[index] = covered
	}
}
