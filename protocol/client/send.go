package client

import (
	"context"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
)

// sendFrames is the link's only writer. It derives each frame from the state of
// the attachments, so there is no queue to fill and a new link resends by itself.
// A failed write closes the connection, and the reader reports why.
func (l *link) sendFrames(ctx context.Context, closing <-chan struct{}) {
	s := l.socket
	for last := false; ; {
		s.mu.Lock()
		frames := l.dueFrames()
		more := s.sendable.wait()
		s.mu.Unlock()
		for _, f := range frames {
			if err := l.write(ctx, f); err != nil {
				return
			}
		}
		if len(frames) > 0 {
			continue
		}
		if last {
			_ = l.conn.Close(websocket.StatusNormalClosure, "")
			return
		}
		select {
		case <-more:
		case <-closing:
			last = true
		case <-ctx.Done():
			return
		}
	}
}

func (l *link) write(ctx context.Context, f *protocol.Frame) error {
	message, isBinary, err := f.Encode()
	if err != nil {
		return err
	}
	if isBinary {
		return l.conn.Write(ctx, websocket.MessageBinary, message)
	}
	return l.conn.Write(ctx, websocket.MessageText, message)
}

// dueFrames returns every control frame that is due, then at most one frame of
// input for each channel, and counts them as sent.
func (l *link) dueFrames() (frames []*protocol.Frame) {
	if l.offerDue {
		l.offerDue = false
		frames = append(frames, &protocol.Frame{Type: protocol.FrameToken, Token: l.offered})
	}
	for channel, a := range l.channels {
		if a.err != nil {
			delete(l.channels, channel)
			frames = append(frames, &protocol.Frame{Type: protocol.FrameDetach, Channel: channel})
		}
	}
	for _, a := range l.socket.attachments {
		if a.channel.number == 0 && len(l.channels) < protocol.MaxChannels {
			l.lastChannel++
			l.channels[l.lastChannel] = a
			frames = append(frames, a.openFrame(l.lastChannel))
		}
		if a.channel.attached {
			frames = append(frames, a.controlFrames()...)
		}
	}
	for _, a := range l.socket.attachments {
		if f := a.inputFrame(); f != nil {
			frames = append(frames, f)
		}
	}
	return frames
}

// openFrame starts the process, attaches to it, or resumes at the last byte.
func (a *Attachment) openFrame(number uint32) *protocol.Frame {
	a.channel = channel{number: number, credit: a.window - a.events.outputBytes}
	f := &protocol.Frame{
		Type:    protocol.FrameAttach,
		Channel: number,
		ID:      a.id,
		Screen:  a.screen,
		Writer:  a.writer,
		Credit:  a.channel.credit,
	}
	if !a.socket.status.ReadOnly && a.size != (protocol.Size{}) {
		f.Size, f.Passive = new(a.size), !a.sizeWanted
	}
	if (a.opened || a.resumed) && !a.screenDue {
		f.From = new(a.position)
	}
	if a.request != nil && !a.opened {
		f.Type = protocol.FrameStart
		f.ID = ""
		f.Request = new(*a.request)
		if a.request.Generation == 0 {
			// A second start must not run in a machine that has forgotten the first.
			a.request.Generation = a.socket.status.Session.Generation
		}
	}
	return f
}

func (a *Attachment) controlFrames() (frames []*protocol.Frame) {
	c := &a.channel
	for _, s := range a.signals {
		if !s.sent {
			s.sent = true
			frames = append(frames, &protocol.Frame{Type: protocol.FrameSignal, Channel: c.number, Signal: s.name})
		}
	}
	if c.resizeDue {
		c.resizeDue = false
		frames = append(frames, &protocol.Frame{Type: protocol.FrameResize, Channel: c.number, Size: new(a.size)})
	}
	if grant := a.creditDue(); grant > 0 {
		c.credit += grant
		frames = append(frames, &protocol.Frame{Type: protocol.FrameCredit, Channel: c.number, Credit: grant})
	}
	return frames
}

// creditDue is the room that the caller has made, once that is worth a frame.
func (a *Attachment) creditDue() int64 {
	if room := a.window - a.events.outputBytes - a.channel.credit; room >= a.window/4 {
		return room
	}
	return 0
}

// inputFrame waits for attached, which shows that the generation is the same.
func (a *Attachment) inputFrame() *protocol.Frame {
	c := &a.channel
	if !c.attached || a.inputErr != nil {
		return nil
	}
	c.sent = max(c.sent, a.acked)
	if unsent := a.input[c.sent-a.acked:]; len(unsent) > 0 {
		data := unsent[:min(len(unsent), protocol.MaxDataBytes)]
		f := &protocol.Frame{Type: protocol.FrameInput, Channel: c.number, Offset: c.sent, Data: data}
		c.sent += int64(len(data))
		return f
	}
	if a.inputClosed && !c.closeSent {
		c.closeSent = true
		return &protocol.Frame{Type: protocol.FrameCloseInput, Channel: c.number}
	}
	return nil
}
