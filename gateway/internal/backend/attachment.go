package backend

import (
	"context"
	"time"

	"github.com/berth-sh/berth/gateway/internal/relay"
	"github.com/berth-sh/berth/protocol"
)

const (
	// attachmentChannel is the only one of an attachment's relay.
	attachmentChannel = 1
	// attachmentWindow is the credit that an attachment keeps outstanding.
	attachmentWindow = protocol.PipeWindow
	// queuedFrames wait for an attachment's reader. With any more, the relay waits.
	queuedFrames = 16
)

// Attachment reads one process's output, each byte once and in order, on whichever host has the session.
// A command waits for it to read. It counts as a socket, is for one goroutine, and must be closed.
type Attachment struct {
	// Process is the record as it was on attaching.
	Process protocol.Process

	caller    *Caller
	session   string
	hold      *Hold
	relay     *relay.Relay
	stopRelay context.CancelFunc
	frames    chan *protocol.Frame
	spent     int64 // credit that has not been given back
}

// Event is what an attachment reads. At most one of Data, Exit and Session is set.
type Event struct {
	Stream protocol.Stream
	Data   []byte
	// Exit follows all output, and is the last event.
	Exit *protocol.Process
	// Session comes when its state changes.
	Session *protocol.Session
}

// StartAttached starts a process, and reads it from its first byte for as long as ctx lasts.
func (c *Caller) StartAttached(ctx context.Context, session string, r protocol.ProcessRequest) (*Attachment, error) {
	opening := &protocol.Frame{Type: protocol.FrameStart, Request: &r}
	if r.Pipe != nil {
		opening.Writer = r.Pipe.Writer
	}
	return c.attach(ctx, session, opening)
}

// AttachAfter reads what a process writes after the moment of its record, for as long as ctx lasts.
func (c *Caller) AttachAfter(ctx context.Context, session string, p *protocol.Process) (*Attachment, error) {
	from := &protocol.Position{Generation: p.Generation, Stdout: p.StdoutBytes, Stderr: p.StderrBytes}
	return c.attach(ctx, session, &protocol.Frame{Type: protocol.FrameAttach, ID: p.ID, From: from})
}

func (c *Caller) attach(ctx context.Context, session string, opening *protocol.Frame) (*Attachment, error) {
	hold, err := c.backend.Hold(ctx)
	if err != nil {
		return nil, err
	}
	a := &Attachment{caller: c, session: session, hold: hold, frames: make(chan *protocol.Frame, queuedFrames)}
	if err := a.open(opening); err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

func (a *Attachment) open(opening *protocol.Frame) (err error) {
	if err := a.caller.CountSocket(a.hold, a.session, a.hold); err != nil {
		return err
	}
	a.relay, _, err = a.caller.OpenRelay(a.hold, a.session, a.queue)
	if err != nil {
		return err
	}
	opening.Channel, opening.Credit = attachmentChannel, attachmentWindow
	err = a.relay.Handle(opening)
	// The link outlasts the hold, so that Close can still tell the host.
	linked, stop := context.WithCancel(context.WithoutCancel(a.hold))
	a.stopRelay = stop
	a.relay.Start(linked, a.hold.End)
	for err == nil {
		var frame *protocol.Frame
		frame, err = a.nextFrame(nil)
		if err == nil && frame.Type == protocol.FrameAttached {
			a.Process = *frame.Process
			return nil
		}
	}
	return err
}

// queue drops frames once the hold has ended, and takes none after the first that it drops.
func (a *Attachment) queue(frame *protocol.Frame, _ []byte) error {
	if a.hold.Err() == nil {
		select {
		case a.frames <- frame:
		case <-a.hold.Done():
		}
	}
	return nil
}

// nextFrame returns nil if quiet fires first. Frames that came before the end are still returned.
func (a *Attachment) nextFrame(quiet <-chan time.Time) (frame *protocol.Frame, _ error) {
	select {
	case frame = <-a.frames:
	case <-quiet:
		return nil, nil
	case <-a.hold.Done():
		if len(a.frames) == 0 {
			return nil, context.Cause(a.hold)
		}
		frame = <-a.frames
	}
	if frame.Type == protocol.FrameError && frame.Closed {
		return nil, frame.Problem
	}
	return frame, nil
}

// Next returns the next event, or an empty one if quiet fires first. Output that was missed is an error.
func (a *Attachment) Next(quiet <-chan time.Time) (Event, error) {
	for {
		frame, err := a.nextFrame(quiet)
		if frame == nil {
			return Event{}, err
		}
		switch frame.Type {
		case protocol.FrameStdout, protocol.FrameStderr:
			return Event{Stream: protocol.Stream(frame.Type), Data: frame.Data}, a.giveCredit(len(frame.Data))
		case protocol.FrameGap:
			const missed = "%d bytes of the process's output left its log before they were read"
			return Event{}, protocol.ErrOutputTrimmed.Errorf(missed, frame.Missed)
		case protocol.FrameExit:
			return Event{Exit: frame.Process}, nil
		case protocol.FrameSession:
			return Event{Session: frame.Session}, nil
		}
	}
}

func (a *Attachment) giveCredit(spent int) error {
	a.spent += int64(spent)
	if a.spent < attachmentWindow/4 {
		return nil
	}
	credit := &protocol.Frame{Type: protocol.FrameCredit, Channel: attachmentChannel, Credit: a.spent}
	a.spent = 0
	return a.relay.Handle(credit)
}

// Context ends once no more events will be added: with the attachment's own, the session, or the gateway.
func (a *Attachment) Context() context.Context { return a.hold }

// Close leaves the process running, unless it is piped to the attachment.
func (a *Attachment) Close() {
	defer a.hold.Release()
	if a.relay == nil {
		return
	}
	_ = a.relay.Handle(&protocol.Frame{Type: protocol.FrameDetach, Channel: attachmentChannel}) // it was opened
	a.hold.End(nil)
	a.stopRelay()
	a.relay.Wait()
}
