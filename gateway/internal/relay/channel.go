package relay

import (
	"slices"

	"github.com/berth-sh/berth/protocol"
)

// channel is all that is needed to attach one of the client's channels again.
type channel struct {
	// opening is the start or attach to send next. It is kept up to date with
	// the offsets reached, the credit left and the viewer's size.
	opening  protocol.Frame
	attached bool
	repaints bool

	inputStart   int64
	input        []byte // unacknowledged
	inputClosed  bool
	inputRefused bool

	signalsWaiting []string // for a link
	signalsSent    []string // and unanswered
}

// replay returns the frames that bring a new link up to date.
func (c *channel) replay() []*protocol.Frame {
	number := c.opening.Channel
	frames := []*protocol.Frame{new(c.opening)}
	offset := c.inputStart
	for part := range slices.Chunk(c.input, protocol.MaxDataBytes) {
		frames = append(frames, &protocol.Frame{Type: protocol.FrameInput, Channel: number, Offset: offset, Data: part})
		offset += int64(len(part))
	}
	if c.inputClosed {
		frames = append(frames, &protocol.Frame{Type: protocol.FrameCloseInput, Channel: number})
	}
	for _, name := range c.signalsWaiting {
		frames = append(frames, &protocol.Frame{Type: protocol.FrameSignal, Channel: number, Signal: name})
	}
	c.signalsSent, c.signalsWaiting = c.signalsWaiting, nil
	return frames
}

// replayDetach returns the frames that tell a new link of a detach. They start nothing.
func (c *channel) replayDetach() []*protocol.Frame {
	attach := &protocol.Frame{
		Type: protocol.FrameAttach, Channel: c.opening.Channel, ID: c.opening.ID, Writer: c.opening.Writer,
	}
	if c.opening.Request != nil {
		attach.ID = c.opening.Request.ID
	}
	return []*protocol.Frame{attach, {Type: protocol.FrameDetach, Channel: attach.Channel}}
}

// fromHost takes note of a frame, and returns what the client should get for it, if anything.
func (c *channel) fromHost(frame *protocol.Frame) *protocol.Frame {
	switch frame.Type {
	case protocol.FrameAttached:
		return c.onAttached(frame)
	case protocol.FrameStdout:
		c.advance(protocol.Stdout, frame.Offset, len(frame.Data))
	case protocol.FrameStderr:
		c.advance(protocol.Stderr, frame.Offset, len(frame.Data))
	case protocol.FrameScreen:
		c.advance(protocol.Stdout, frame.Offset, 0)
	case protocol.FrameGap:
		c.advance(frame.Stream, frame.Offset, 0)
		if c.repaints {
			c.opening.From = nil // until the screen that follows has come
		}
	case protocol.FrameAck:
		c.acknowledge(frame.Offset)
	case protocol.FrameSignaled, protocol.FrameError:
		if i := slices.Index(c.signalsSent, frame.Signal); i >= 0 {
			c.signalsSent = slices.Delete(c.signalsSent, i, i+1)
		} else if refusesInput(frame.Problem) {
			c.input = nil
			c.inputRefused = true
		}
	}
	return frame
}

func refusesInput(p *protocol.Problem) bool {
	return p != nil && (p.Code == protocol.ErrInputClosed || p.Code == protocol.ErrProcessEnded)
}

// onAttached lets the client see only the first attachment.
func (c *channel) onAttached(frame *protocol.Frame) *protocol.Frame {
	progressed := c.acknowledge(frame.Offset)
	if !c.attached {
		c.attached = true
		c.repaints = c.opening.Screen && frame.Process.PTY != nil
		c.opening.Type, c.opening.ID = protocol.FrameAttach, frame.Process.ID
		c.opening.Request = nil
		c.opening.Passive = true
		return frame
	}
	if progressed {
		return &protocol.Frame{Type: protocol.FrameAck, Channel: frame.Channel, Offset: frame.Offset}
	}
	return nil
}

func (c *channel) advance(stream protocol.Stream, offset int64, length int) {
	if c.opening.From == nil {
		c.opening.From = &protocol.Position{}
	}
	reached := &c.opening.From.Stdout
	if stream == protocol.Stderr {
		reached = &c.opening.From.Stderr
	}
	*reached = offset + int64(length)
	c.opening.Credit -= int64(length)
}

func (c *channel) acknowledge(offset int64) (progressed bool) {
	if offset <= c.inputStart {
		return false
	}
	c.input = c.input[min(offset-c.inputStart, int64(len(c.input))):]
	if len(c.input) == 0 {
		c.input = nil
	}
	c.inputStart = offset
	return true
}
