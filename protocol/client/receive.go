package client

import (
	"context"
	"io"

	"github.com/berth-sh/berth/protocol"
)

// receiveFrames never waits for the caller: credit bounds what it must hold.
func (l *link) receiveFrames(ctx context.Context, onRead func(int)) error {
	for {
		f, err := l.read(ctx, onRead)
		if err != nil {
			return err
		}
		if err := l.receive(f); err != nil {
			return err
		}
	}
}

// receive applies one frame. An error ends the link.
func (l *link) receive(f *protocol.Frame) error {
	s := l.socket
	s.mu.Lock()
	defer s.mu.Unlock()
	switch a := l.channels[f.Channel]; {
	case f.Type == protocol.FrameSession && f.Session != nil:
		s.status.Session = *f.Session
		s.statusChanged.notify()
	case f.Type == protocol.FrameRenewed && l.offered != "":
		l.expiresAt = f.ExpiresAt
		s.client.setToken(l.offered)
	case a != nil && a.err == nil:
		if f.Type == protocol.FrameExit || f.Type == protocol.FrameError && f.Closed {
			delete(l.channels, f.Channel)
		}
		defer a.changed.notify()
		return a.receive(f)
	}
	return nil
}

func (a *Attachment) receive(f *protocol.Frame) error {
	if (f.Type == protocol.FrameAttached || f.Type == protocol.FrameExit) && f.Process == nil {
		return badFrame("sent %s with no process", f.Type)
	}
	switch f.Type {
	case protocol.FrameAttached:
		return a.receiveAttached(f)
	case protocol.FrameStdout, protocol.FrameStderr:
		return a.receiveOutput(f)
	case protocol.FrameScreen:
		a.position.Stdout = f.Offset
		a.screenDue = false
		a.events.push(Event{Kind: EventScreen, Stream: protocol.Stdout, Offset: f.Offset, Data: f.Data})
	case protocol.FrameGap:
		stream := protocol.Stdout
		if f.Stream == protocol.Stderr {
			stream = protocol.Stderr
		}
		*a.offset(stream) = f.Offset
		a.screenDue = a.screen && a.process.PTY != nil
		a.events.push(Event{Kind: EventGap, Stream: stream, Offset: f.Offset, Missed: f.Missed})
	case protocol.FrameSize:
		if f.Size == nil {
			return badFrame("sent %s with no size", f.Type)
		}
		a.sizeWanted = a.sizeWanted && *f.Size != a.size
		a.events.push(Event{Kind: EventSize, Size: *f.Size})
	case protocol.FrameAck:
		return a.acknowledge(f.Offset)
	case protocol.FrameSignaled:
		a.answerSignal(nil)
	case protocol.FrameExit:
		a.process = *f.Process
		a.events.push(Event{Kind: EventExit, Process: f.Process})
		a.end(io.EOF)
	case protocol.FrameError:
		if f.Problem == nil {
			return badFrame("sent %s with no problem", f.Type)
		}
		return a.receiveProblem(f)
	}
	return nil
}

func badFrame(format string, args ...any) error {
	return protocol.ErrInvalidFrame.Errorf("the gateway "+format, args...)
}

func (a *Attachment) receiveAttached(f *protocol.Frame) error {
	if !a.opened {
		a.opened = true
		a.position.Generation = f.Process.Generation
		a.screenDue = a.screen && !a.resumed && f.Process.PTY != nil
	}
	// The server cannot check an attach that asked for a screen instead of a position.
	if f.Process.Generation != a.position.Generation {
		a.end(protocol.ErrGenerationChanged.Errorf(
			"the session was restarted, restored or rolled back; attach to %s afresh", a.id))
		return nil
	}
	a.process = *f.Process
	a.channel.attached = true
	a.socket.sendable.notify()
	return a.acknowledge(f.Offset)
}

func (a *Attachment) offset(stream protocol.Stream) *int64 {
	if stream == protocol.Stderr {
		return &a.position.Stderr
	}
	return &a.position.Stdout
}

func (a *Attachment) receiveOutput(f *protocol.Frame) error {
	stream := protocol.Stream(f.Type)
	size := int64(len(f.Data))
	next := a.offset(stream)
	switch {
	case f.Offset != *next:
		return badFrame("sent %s of %s at offset %d, not %d", stream, a.id, f.Offset, *next)
	case size > a.channel.credit:
		return badFrame("sent %d bytes of %s on a credit of %d", size, a.id, a.channel.credit)
	case size > 0:
		*next += size
		a.channel.credit -= size
		a.events.push(Event{Kind: EventOutput, Stream: stream, Offset: f.Offset, Data: f.Data})
	}
	return nil
}

func (a *Attachment) acknowledge(offset int64) error {
	if written := a.acked + int64(len(a.input)); offset > written && a.inputErr == nil {
		return badFrame("acknowledged %d bytes of input to %s, of %d written", offset, a.id, written)
	}
	if offset > a.acked && a.inputErr == nil {
		a.input = a.input[offset-a.acked:]
		a.acked = offset
	}
	return nil
}

// receiveProblem gives an error to whatever it answers. One that waiting may
// mend ends the link, because the next link attaches and resends safely.
func (a *Attachment) receiveProblem(f *protocol.Frame) error {
	p := f.Problem
	switch {
	case !f.Closed && f.Signal != "":
		a.answerSignal(p)
		return nil
	case !f.Closed && (p.Code == protocol.ErrInputClosed || p.Code == protocol.ErrProcessEnded):
		a.input = nil
		a.inputErr = p
		return nil
	case transient(p):
		a.refusals++
		if a.opened || a.refusals < maxAttempts {
			return p
		}
	}
	a.end(p)
	return nil
}
