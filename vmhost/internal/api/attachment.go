//go:build linux

package api

import (
	"cmp"
	"context"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/process"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// attachment sends one process's output on a channel. The channel's first goroutine owns it.
type attachment struct {
	*channel
	repaints bool
	logs     [2]*stream.Log
	owner    bool             // of the process's pipe
	readers  []*stream.Reader // in the order of process.Streams
	shown    protocol.Size    // the last that the client was told
}

// closePipeTimeout bounds the wait to find a process and to store that its pipe is closed.
const closePipeTimeout = time.Minute

var dataFrames = [2]protocol.FrameType{protocol.FrameStdout, protocol.FrameStderr}

// serve attaches, and then sends output until the exit or the end of the channel.
func (c *channel) serve() error {
	defer c.closePipeIfDetached()
	if err := c.find(); err != nil {
		return err
	}
	logs, leave := c.process.Own(c.pipeWriter())
	a := &attachment{channel: c, repaints: c.opening.Screen && c.process.IsTerminal(), logs: logs, owner: leave != nil}
	if a.owner {
		defer leave()
	}
	defer func() {
		for _, reader := range a.readers {
			reader.Close()
		}
	}()
	if err := a.begin(); err != nil {
		return err
	}
	return a.pump()
}

// pipeWriter returns the name under which the channel may own a pipe. One that only watches has none.
func (c *channel) pipeWriter() string {
	if c.socket.access == protocol.AccessWatch {
		return ""
	}
	return c.opening.Writer
}

// closePipeIfDetached tells an owner that has left from one whose link was cut.
// The detach may have come before the process was found, and the socket may close right after it.
func (c *channel) closePipeIfDetached() {
	s := c.socket
	s.mu.Lock()
	detached := c.detached
	s.mu.Unlock()
	if !detached || c.pipeWriter() == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), closePipeTimeout)
	defer cancel()
	p := c.process
	if p == nil {
		id := c.opening.ID
		if c.opening.Request != nil {
			id = c.opening.Request.ID
		}
		p, _ = s.session.Processes.Find(ctx, id, s.generation) // there may be none
	}
	if p != nil && p.PipedTo(c.pipeWriter()) {
		p.ClosePipe(ctx)
	}
}

func (c *channel) find() (err error) {
	s := c.socket
	frame := c.opening
	generation := s.generation
	if frame.From != nil {
		generation = cmp.Or(frame.From.Generation, generation)
	}
	if frame.Type == protocol.FrameAttach {
		c.process, err = s.findProcess(c.ctx, frame.ID, generation)
		return err
	}
	request := *frame.Request
	request.Generation = cmp.Or(request.Generation, generation)
	c.process, err = s.session.Processes.StartIf(c.ctx, request, s.mayStart)
	return err
}

func (a *attachment) begin() (err error) {
	p := a.process
	frame := a.opening
	if frame.Size != nil && !frame.Passive && p.IsTerminal() {
		if err := p.Resize(a.ctx, *frame.Size, false); err != nil {
			return err
		}
	}
	var screen stream.Screen
	var from [2]int64
	if frame.From != nil {
		from = [2]int64{frame.From.Stdout, frame.From.Stderr}
	} else if a.repaints {
		screen, err = a.logs[0].Screen(a.ctx)
		if err != nil {
			return err
		}
		from[0] = screen.Offset
	}
	for i, log := range a.logs {
		reader, err := log.Follow(from[i], a.wake)
		if err != nil {
			return err
		}
		if a.owner {
			reader.Own()
		}
		a.readers = append(a.readers, reader)
	}
	a.send(protocol.Frame{Type: protocol.FrameAttached, Process: new(p.Record()), Offset: p.Accepted(frame.Writer)})
	if screen.Repaint != nil {
		a.showSize(screen.Size)
		a.send(protocol.Frame{Type: protocol.FrameScreen, Offset: screen.Offset, Data: screen.Repaint})
	}
	close(a.attached)
	return nil
}

func (a *attachment) showSize(size protocol.Size) {
	if size != a.shown && size != (protocol.Size{}) {
		a.shown = size
		a.send(protocol.Frame{Type: protocol.FrameSize, Size: &size})
	}
}

func (a *attachment) pump() error {
	s := a.socket
	for a.ctx.Err() == nil {
		// Taken before the logs are read, so that whatever happens after is noticed.
		moment := s.session.Now()
		ended := a.process.Ended()
		s.mu.Lock()
		looked := mark{moment.Version, a.grants}
		s.mu.Unlock()

		sent, caughtUp := false, true
		for i, reader := range a.readers {
			progressed, err := a.sendNext(i)
			if err != nil {
				return err
			}
			sent = sent || progressed
			caughtUp = caughtUp && reader.CaughtUp()
		}
		if ended && caughtUp {
			a.settleAck()
			a.send(protocol.Frame{Type: protocol.FrameExit, Process: new(a.process.Record())})
			return nil
		}
		if sent {
			continue
		}
		// A command that is waiting for this reader would run on without it, if the socket rested.
		if caughtUp || ended || a.process.IsTerminal() {
			s.mu.Lock()
			a.drained = looked
			s.mu.Unlock()
			s.recheckIfAsleep()
		}
		select {
		case <-a.wake:
		case <-moment.Changed:
		case <-a.ctx.Done():
		}
	}
	return nil
}

// sendNext sends what one stream has next, as far as credit allows, and reports whether there was anything.
func (a *attachment) sendNext(index int) (bool, error) {
	s := a.socket
	s.mu.Lock()
	limit := min(a.credit, protocol.MaxDataBytes)
	s.mu.Unlock()
	chunk, err := a.readers[index].Read(a.ctx, limit)
	if err != nil {
		return false, err
	}
	if chunk.Missed > 0 {
		a.send(protocol.Frame{
			Type: protocol.FrameGap, Stream: process.Streams[index], Offset: chunk.Offset, Missed: chunk.Missed,
		})
	}
	a.showSize(chunk.Size)
	if chunk.Repaint != nil && a.repaints {
		a.send(protocol.Frame{Type: protocol.FrameScreen, Offset: chunk.Offset, Data: chunk.Repaint})
	}
	if len(chunk.Data) > 0 {
		s.mu.Lock()
		a.credit -= int64(len(chunk.Data))
		s.mu.Unlock()
		a.send(protocol.Frame{Type: dataFrames[index], Offset: chunk.Offset, Data: chunk.Data})
	}
	return len(chunk.Data) > 0 || chunk.Missed > 0, nil
}
