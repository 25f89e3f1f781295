//go:build linux

package session

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/mask"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// terminalHold is how long a terminal holds back what may be the start of a secret.
const terminalHold = 50 * time.Millisecond

// intake takes one stream of a process from one connection into its log, masking secrets on the way.
// What it holds back is never acknowledged, so the agent sends that again on the next connection.
type intake struct {
	process  *Process
	index    int
	ctx      context.Context
	unmasked bool

	mu     sync.Mutex
	stream mask.Stream
	timer  *time.Timer // runs while a terminal holds something back
}

func (p *Process) newIntake(ctx context.Context, index int) *intake {
	s := p.session
	s.mu.Lock()
	defer s.mu.Unlock()
	return &intake{process: p, index: index, ctx: ctx, unmasked: s.record.Unmasked, stream: mask.Stream{Covered: p.Covered[index]}}
}

func (in *intake) masks() masks {
	if in.unmasked {
		return masks{}
	}
	return in.process.session.witness.hidden()
}

func (in *intake) take(m guest.Message) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if m.Offset != in.process.logs[in.index].End()+int64(in.stream.Held()) || len(m.Data) == 0 || len(m.Data) > guest.MaxData {
		return fmt.Errorf("%w: %d bytes of output at offset %d", guest.ErrGarbled, len(m.Data), m.Offset)
	}
	passed := in.masks().write(&in.stream, m.Data)
	if len(passed) > 0 {
		in.stopTimer()
	}
	in.log(passed)
	if in.process.terminal && in.stream.Held() > 0 && in.timer == nil {
		var timer *time.Timer
		timer = time.AfterFunc(terminalHold, func() {
			in.mu.Lock()
			defer in.mu.Unlock()
			if in.timer == timer {
				in.timer = nil
				in.log(in.masks().flush(&in.stream))
			}
		})
		in.timer = timer
	}
	return nil
}

func (in *intake) stopTimer() {
	if in.timer != nil {
		in.timer.Stop()
		in.timer = nil
	}
}

func (in *intake) log(data []byte) {
	if len(data) == 0 {
		return
	}
	p, log := in.process, in.process.logs[in.index]
	offset := log.End()
	p.keepHead(in.index, offset, data)
	log.Append(in.ctx, data)
	if step := p.ackEvery() / 2; offset/step != (offset+int64(len(data)))/step {
		stream.Nudge(p.poke)
	}
}

// close logs what is held back if the stream has ended, and otherwise leaves that for the next connection.
func (in *intake) close(ended bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.stopTimer()
	if ended {
		in.log(in.masks().flush(&in.stream))
	}
	s := in.process.session
	s.mu.Lock()
	defer s.mu.Unlock()
	in.process.Covered[in.index] = in.stream.Covered
}
