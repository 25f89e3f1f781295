//go:build linux

package api

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/process"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// inputRetryDelay is the wait before trying again to wake a session for input.
const inputRetryDelay = 2 * time.Second

// The acknowledgement of a keystroke waits a little, so that it does not get in the way of the echo.
const (
	keystrokeBytes    = 8
	keystrokeAckDelay = 20 * time.Millisecond
)

// channel is one attachment to one process. Output, input and signals each have
// a goroutine of their own, so that none waits for another.
type channel struct {
	// Fixed at construction.
	socket   *socket
	opening  *protocol.Frame
	ctx      context.Context
	close    context.CancelFunc
	attached chan struct{} // closed once process is set and the client has been told
	wake     chan struct{} // there may be output to send
	queued   chan struct{} // there may be input to feed
	process  *process.Process

	acking   sync.Mutex // guards the next two, and keeps acknowledgements in order
	accepted int64
	ackOwed  bool

	// Guarded by socket.mu.
	credit   int64
	grants   int64 // counts credit frames
	drained  mark  // when output last found nothing to send
	size     *protocol.Size
	queue    []*protocol.Frame // input, in order
	signals  []string          // unanswered, in order
	feeding  bool
	resizing bool
	detached bool // by the client's own wish
}

// mark is a state of the session and of a channel's credit.
type mark struct{ version, grants int64 }

// open starts a channel. The socket's lock is held.
func (s *socket) open(frame *protocol.Frame) {
	c := &channel{
		socket: s, opening: frame, credit: frame.Credit, size: frame.Size, drained: mark{version: -1},
		attached: make(chan struct{}), wake: make(chan struct{}, 1), queued: make(chan struct{}, 1),
	}
	c.ctx, c.close = context.WithCancel(s.ctx)
	s.channels[frame.Channel] = c
	s.workers.Go(func() {
		if err := c.serve(); err != nil {
			c.refuse(err, protocol.Frame{Closed: true})
		}
		c.close()
		s.mu.Lock()
		delete(s.channels, frame.Channel)
		s.mu.Unlock()
		s.recheckIfAsleep()
	})
}

// handle takes a frame without waiting. The socket's lock is held.
func (c *channel) handle(frame *protocol.Frame) {
	switch frame.Type {
	case protocol.FrameDetach:
		c.detached = true
		c.close()
	case protocol.FrameCredit:
		c.credit += frame.Credit
		c.grants++
		stream.Signal(c.wake)
	case protocol.FrameResize:
		c.size = frame.Size
		if !c.resizing {
			c.resizing = true
			c.task(c.resize)
		}
	case protocol.FrameSignal:
		c.signals = append(c.signals, frame.Signal)
		if len(c.signals) == 1 {
			c.task(c.signalAll)
		}
	case protocol.FrameInput, protocol.FrameCloseInput:
		c.enqueue(frame)
		if !c.feeding {
			c.feeding = true
			c.task(c.feed)
		} else {
			stream.Signal(c.queued)
		}
	}
}

// task runs work once the channel is attached, and keeps the socket from resting meanwhile.
func (c *channel) task(work func()) {
	c.socket.busy++
	c.socket.workers.Go(func() {
		defer c.socket.answered()
		select {
		case <-c.attached:
			work()
		case <-c.ctx.Done():
		}
	})
}

func (c *channel) send(frame protocol.Frame) {
	frame.Channel = c.opening.Channel
	c.socket.send(c.ctx, &frame)
}

// refuse sends frame as an error, unless the gateway should simply try again elsewhere.
func (c *channel) refuse(err error, frame protocol.Frame) {
	switch {
	case errors.Is(err, cluster.ErrMoved):
		c.socket.end(cluster.ErrMoved)
	case c.ctx.Err() == nil:
		frame.Type, frame.Problem = protocol.FrameError, c.socket.explain(err)
		c.send(frame)
	}
}

func (c *channel) resize() {
	// A resize never waits, and holding the lock keeps them in order.
	c.socket.mu.Lock()
	defer c.socket.mu.Unlock()
	c.resizing = false
	_ = c.process.Resize(c.ctx, *c.size, false) // fails only for a command, which has no size
}

// signalAll delivers signals one at a time, so that a CONT cannot overtake its STOP.
func (c *channel) signalAll() {
	s := c.socket
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(c.signals) > 0 && c.ctx.Err() == nil {
		name := c.signals[0]
		s.mu.Unlock()
		if err := c.process.Signal(c.ctx, name); err != nil {
			c.refuse(err, protocol.Frame{Signal: name})
		} else {
			c.send(protocol.Frame{Type: protocol.FrameSignaled, Signal: name})
		}
		s.mu.Lock()
		c.signals = c.signals[1:]
	}
}

// enqueue joins input to the frame before it, so that a queue costs its bytes and no more.
func (c *channel) enqueue(frame *protocol.Frame) {
	if n := len(c.queue); n > 0 && frame.Type == protocol.FrameInput {
		if last := c.queue[n-1]; last.Type == frame.Type && last.Offset+int64(len(last.Data)) == frame.Offset {
			last.Data = append(last.Data, frame.Data...)
			return
		}
	}
	c.queue = append(c.queue, frame)
}

// feed hands queued input to the process, and acknowledges it. After a refusal it takes no more.
func (c *channel) feed() {
	s := c.socket
	var ackDue <-chan time.Time // nil unless an acknowledgement is owed
	acknowledge := func() {
		ackDue = nil
		c.settleAck()
	}
	for {
		s.mu.Lock()
		frames := c.queue
		c.queue = nil
		c.feeding = len(frames) > 0 || ackDue != nil
		s.mu.Unlock()
		if len(frames) == 0 {
			if ackDue == nil {
				return
			}
			select {
			case <-c.queued:
			case <-ackDue:
				acknowledge()
			case <-c.ctx.Done():
				return
			}
		}
		for _, frame := range frames {
			if err := c.deliver(frame); err != nil {
				acknowledge()
				closed := !errors.Is(err, protocol.ErrInputClosed) && !errors.Is(err, protocol.ErrProcessEnded)
				c.refuse(err, protocol.Frame{Closed: closed})
				if closed {
					c.close()
				}
				return
			}
			if frame.Type != protocol.FrameInput {
				continue
			}
			c.oweAck(frame.Offset + int64(len(frame.Data)))
			if len(frame.Data) > keystrokeBytes || !c.process.IsTerminal() {
				acknowledge()
			} else if ackDue == nil {
				ackDue = time.After(keystrokeAckDelay)
			}
		}
	}
}

func (c *channel) oweAck(offset int64) {
	c.acking.Lock()
	defer c.acking.Unlock()
	c.accepted = offset
	c.ackOwed = true
}

// settleAck sends the acknowledgement that is owed, if one is.
func (c *channel) settleAck() {
	c.acking.Lock()
	defer c.acking.Unlock()
	if c.ackOwed {
		c.ackOwed = false
		c.send(protocol.Frame{Type: protocol.FrameAck, Offset: c.accepted})
	}
}

// write gives the process input, and a terminal this viewer's size. A resize
// that came while the input waited has the last word.
func (c *channel) write(frame *protocol.Frame) error {
	s := c.socket
	s.mu.Lock()
	size := c.size
	s.mu.Unlock()
	err := c.process.Write(c.ctx, c.opening.Writer, frame.Offset, frame.Data, size)
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.size != size {
		_ = c.process.Resize(c.ctx, *c.size, false) // fails only for a command, which has no size
	}
	return err
}

// deliver waits out whatever keeps the session from waking just now, and says so once.
func (c *channel) deliver(frame *protocol.Frame) error {
	for told := false; ; told = true {
		var err error
		if frame.Type == protocol.FrameInput {
			err = c.write(frame)
		} else if !c.process.IsTerminal() {
			err = c.process.CloseInput(c.ctx)
		}
		if err == nil || protocol.AsProblem(err).RetryAfter == 0 {
			return err
		}
		lacksRoom := errors.Is(err, protocol.ErrNoCapacity) || errors.Is(err, protocol.ErrHostDiskFull)
		if lacksRoom && told {
			return cluster.ErrMoved // another host may have room
		}
		if !told {
			c.refuse(err, protocol.Frame{})
		}
		if err := cluster.Sleep(c.ctx, inputRetryDelay); err != nil {
			return err
		}
	}
}
