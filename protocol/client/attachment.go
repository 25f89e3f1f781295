package client

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// DefaultWindow is how much unread output an attachment holds, unless told otherwise.
const DefaultWindow = 256 << 10

// How many attachments may wait for one of a socket's channels, and for how long.
const (
	maxWaitingAttachments = 1024
	channelPatience       = 2 * time.Minute
)

// AttachOptions says how to read a process. The zero value replays all its output.
type AttachOptions struct {
	// Screen is for a terminal emulator: it gets a repaint instead of a
	// replay, and another after each gap.
	Screen bool
	// From resumes at these offsets.
	From *protocol.Position
	// Size is this viewer's size. It is applied at once unless Passive is set,
	// and then when the viewer first types or resizes.
	Size    *protocol.Size
	Passive bool
	// Window bounds unread output, up to [protocol.MaxCredit].
	Window int
}

// Attachment is one reader and writer of a process. It outlives the socket's
// connections, and is safe for concurrent use.
type Attachment struct {
	// Fixed at construction.
	socket  *Socket
	id      string
	writer  string
	screen  bool
	resumed bool // the caller gave a position
	window  int64

	// The rest is guarded by socket.mu.
	changed  broadcast
	request  *protocol.ProcessRequest // nil if the process exists
	refusals int
	opened   bool // attached has come, on some link
	process  protocol.Process
	err      error // why it is over; io.EOF after the exit
	channel  channel

	events    eventQueue
	position  protocol.Position
	screenDue bool

	input       []byte // unacknowledged; never overwritten, as frames point into it
	acked       int64  // the offset of input[0]
	inputClosed bool
	inputErr    error

	size       protocol.Size
	sizeWanted bool // asked for, and not yet seen in force
	signals    []*pendingSignal
}

// channel is the part of an attachment that lasts for one link.
type channel struct {
	number    uint32 // zero until start or attach is sent
	attached  bool
	credit    int64 // granted and unspent
	sent      int64 // the offset of the next input
	closeSent bool
	resizeDue bool
}

// Start starts a process and attaches to it, or only attaches if r.ID exists.
// The process is started once, however often the connection is cut. ctx bounds
// only this call. If r has a pipe, the attachment is its owner: see [NewPipe].
func (s *Socket) Start(ctx context.Context, r protocol.ProcessRequest, o AttachOptions) (*Attachment, error) {
	r = named(r)
	if err := r.Validate(); err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	// An oversized frame would close the socket under every other attachment.
	const limit = protocol.MaxClientFrame - 1024
	if len(encoded) > limit {
		return nil, protocol.ErrTooLarge.Errorf("the request is %d bytes of JSON; the limit on a socket is %d",
			len(encoded), limit)
	}
	return s.add(ctx, r.ID, &r, o)
}

// NewPipe returns a pipe for one [Socket.Start]. That attachment then gets every byte, however slowly it
// reads and whatever is cut, and its Detach hangs up on the process.
func NewPipe() *protocol.Pipe { return &protocol.Pipe{Writer: randomName("w")} }

// Attach attaches to a process, running or ended. ctx bounds only this call.
func (s *Socket) Attach(ctx context.Context, processID string, o AttachOptions) (*Attachment, error) {
	if err := protocol.CheckName("process id", processID); err != nil {
		return nil, err
	}
	return s.add(ctx, processID, nil, o)
}

func (s *Socket) add(ctx context.Context, id string, r *protocol.ProcessRequest, o AttachOptions) (*Attachment, error) {
	if o.Window < 0 || o.Window > protocol.MaxCredit {
		return nil, protocol.ErrInvalidRequest.Errorf("a window is at most %d bytes, not %d",
			protocol.MaxCredit, o.Window)
	}
	a := &Attachment{
		socket:  s,
		id:      id,
		writer:  randomName("w"),
		screen:  o.Screen,
		window:  int64(cmp.Or(o.Window, DefaultWindow)),
		request: r,
	}
	if r != nil && r.Pipe != nil {
		a.writer = r.Pipe.Writer
		a.window = min(a.window, protocol.PipeWindow)
	}
	if o.From != nil {
		a.position, a.resumed = *o.From, true
	}
	if o.Size != nil {
		if err := o.Size.Validate(); err != nil {
			return nil, err
		}
		a.size, a.sizeWanted = *o.Size, !o.Passive
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case s.status.Connection == Closed:
		return nil, s.status.Err
	case len(s.attachments) >= protocol.MaxChannels+maxWaitingAttachments:
		return nil, protocol.ErrLimitExceeded.Errorf("a socket carries %d attachments at once, and %d more wait",
			protocol.MaxChannels, maxWaitingAttachments)
	case len(s.attachments) >= protocol.MaxChannels:
		defer time.AfterFunc(channelPatience, a.endIfWaiting).Stop()
	}
	s.attachments = append(s.attachments, a)
	s.sendable.notify()
	if err := a.await(ctx, func() bool { return a.opened || a.err != nil }); err != nil {
		a.end(err)
		return nil, err
	}
	if !a.opened {
		return nil, a.err
	}
	return a, nil
}

func (a *Attachment) endIfWaiting() {
	a.socket.mu.Lock()
	defer a.socket.mu.Unlock()
	if slices.Index(a.socket.attachments, a) >= protocol.MaxChannels {
		a.end(protocol.ErrLimitExceeded.Errorf("a socket carries %d attachments at once, and none came free in %s",
			protocol.MaxChannels, channelPatience))
	}
}

// await releases socket.mu until ready is true or ctx ends.
func (a *Attachment) await(ctx context.Context, ready func() bool) error {
	for !ready() {
		if err := ctx.Err(); err != nil {
			return err
		}
		changed := a.changed.wait()
		a.socket.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		a.socket.mu.Lock()
	}
	return nil
}

// Process returns the process as of the latest attach, or of its exit.
func (a *Attachment) Process() protocol.Process {
	a.socket.mu.Lock()
	defer a.socket.mu.Unlock()
	return a.process
}

// Next returns the next event, and lets the server send as much again. After
// the exit it returns io.EOF. If the attachment ends in another way, the events
// already received come before that error. A ctx that ends loses nothing.
func (a *Attachment) Next(ctx context.Context) (Event, error) {
	a.socket.mu.Lock()
	defer a.socket.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return Event{}, err
	}
	if err := a.await(ctx, func() bool { return len(a.events.events) > 0 || a.err != nil }); err != nil {
		return Event{}, err
	}
	e, ok := a.events.pop()
	if !ok {
		return Event{}, a.err
	}
	if a.creditDue() > 0 {
		a.socket.sendable.notify()
	}
	return e, nil
}

// Detach ends the attachment at once and drops its unread events. The process
// lives on; input that it has not acknowledged may be dropped.
func (a *Attachment) Detach() {
	a.socket.mu.Lock()
	defer a.socket.mu.Unlock()
	a.events = eventQueue{}
	a.end(ErrClosed)
}

func (a *Attachment) end(cause error) {
	if a.err != nil {
		return
	}
	a.err = cause
	a.input = nil
	s := a.socket
	s.attachments = slices.DeleteFunc(s.attachments, func(other *Attachment) bool { return other == a })
	s.sendable.notify()
	a.changed.notify()
}

func (a *Attachment) disconnected() {
	a.channel = channel{}
	for len(a.signals) > 0 && a.signals[0].sent {
		a.answerSignal(protocol.ErrInterrupted.Errorf(
			"the connection was cut; the signal may or may not have arrived"))
	}
	a.changed.notify()
}
