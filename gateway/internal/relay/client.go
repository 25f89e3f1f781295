package relay

import (
	"cmp"
	"crypto/rand"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// maxSignals may be unanswered on one channel.
const maxSignals = 16

var errReadOnly = protocol.ErrForbidden.Errorf("a watch token can only attach to terminals")

// Handle takes a frame of the client's, and does not wait for a host. An error
// means that the client has broken the protocol, and ends its socket.
func (r *Relay) Handle(frame *protocol.Frame) error {
	r.mu.Lock()
	answer, err := r.handle(frame)
	r.mu.Unlock()
	if answer != nil {
		return r.send(answer, nil)
	}
	return err
}

func (r *Relay) handle(frame *protocol.Frame) (answer *protocol.Frame, err error) {
	switch frame.Type {
	case protocol.FrameStart, protocol.FrameAttach:
		return r.open(frame)
	case protocol.FrameInput, protocol.FrameCloseInput, protocol.FrameCredit, protocol.FrameResize,
		protocol.FrameSignal, protocol.FrameDetach:
	default:
		unknown := protocol.ErrUnknownFrame.Errorf("this server takes no frame of type %.40q", frame.Type)
		return r.refusal(0, unknown, false), nil
	}
	if frame.Channel == 0 || frame.Channel > r.lastChannel {
		return nil, protocol.ErrInvalidFrame.Errorf("%s is for channel %d, which was never opened",
			frame.Type, frame.Channel)
	}
	c := r.channels[frame.Channel]
	switch {
	case c == nil:
		return nil, nil
	case frame.Type == protocol.FrameDetach:
		r.detach(c, frame)
		return nil, nil
	case frame.Type == protocol.FrameCredit:
		return nil, r.credit(c, frame)
	case r.readOnly:
		answer = r.refusal(frame.Channel, errReadOnly, false)
		answer.Signal = frame.Signal
		return answer, nil
	case frame.Type == protocol.FrameSignal:
		return r.signal(c, frame), nil
	case frame.Type == protocol.FrameResize:
		return nil, r.resize(c, frame)
	}
	return nil, r.input(c, frame)
}

// pass sends a frame to the host. With no link, the channel's state stands in
// for it, and one is opened only if needed.
func (r *Relay) pass(frame *protocol.Frame, needed bool) {
	if r.link != nil {
		r.link.write(frame)
	} else if needed {
		r.wanted.fire()
	}
}

// detach tells a host even of a channel that it does not have, since that may own a pipe. This wakes no session.
func (r *Relay) detach(c *channel, frame *protocol.Frame) {
	delete(r.channels, frame.Channel)
	owed := r.link == nil && !r.readOnly && len(r.detached) < protocol.MaxChannels
	if owed {
		r.detached = append(r.detached, c)
	}
	r.pass(frame, owed)
}

func (r *Relay) open(frame *protocol.Frame) (*protocol.Frame, error) {
	if frame.Channel <= r.lastChannel {
		return nil, protocol.ErrInvalidFrame.Errorf("channel %d is not greater than %d, the last one opened",
			frame.Channel, r.lastChannel)
	}
	r.lastChannel = frame.Channel
	if err := r.checkOpening(frame); err != nil {
		return r.refusal(frame.Channel, err, true), nil
	}
	// With a name and a writer, opening again repeats nothing.
	c := &channel{opening: protocol.Frame{
		Type: frame.Type, Channel: frame.Channel, ID: frame.ID, From: frame.From, Screen: frame.Screen,
		Writer: cmp.Or(frame.Writer, rand.Text()), Credit: frame.Credit, Passive: frame.Passive,
	}}
	if frame.Type == protocol.FrameStart {
		c.opening.Request = frame.Request
		frame.Request.ID = cmp.Or(frame.Request.ID, cluster.ProcessID(cluster.NewRequestID()))
	}
	if !r.readOnly {
		c.opening.Size = frame.Size
	}
	r.channels[frame.Channel] = c
	r.pass(&c.opening, true)
	return nil, nil
}

func (r *Relay) checkOpening(frame *protocol.Frame) error {
	var err error
	switch {
	case len(r.channels) >= protocol.MaxChannels:
		return protocol.ErrLimitExceeded.Errorf("a socket may have %d channels open", protocol.MaxChannels)
	case frame.Credit < 0 || frame.Credit > protocol.MaxCredit:
		return protocol.ErrInvalidRequest.Errorf("credit must be from 0 to %d", protocol.MaxCredit)
	case frame.Type == protocol.FrameAttach:
		err = protocol.CheckName("process id", frame.ID)
	case r.readOnly:
		return errReadOnly
	case frame.Request == nil:
		return protocol.ErrInvalidRequest.Errorf("start needs a request")
	default:
		err = frame.Request.Validate()
	}
	if err == nil && frame.Writer != "" {
		err = protocol.CheckName("writer", frame.Writer)
	}
	if err == nil && frame.Size != nil {
		err = frame.Size.Validate()
	}
	return err
}

func (r *Relay) credit(c *channel, frame *protocol.Frame) error {
	if frame.Credit < 0 || frame.Credit > protocol.MaxCredit-c.opening.Credit {
		return protocol.ErrInvalidFrame.Errorf("a channel's unspent credit must stay from 0 to %d", protocol.MaxCredit)
	}
	// A channel that rested with credit to spare had nothing left to send.
	starved := c.opening.Credit == 0
	c.opening.Credit += frame.Credit
	r.pass(&protocol.Frame{Type: frame.Type, Channel: frame.Channel, Credit: frame.Credit}, starved)
	return nil
}

func (r *Relay) resize(c *channel, frame *protocol.Frame) error {
	if frame.Size == nil {
		return protocol.ErrInvalidFrame.Errorf("resize needs a size")
	}
	if err := frame.Size.Validate(); err != nil {
		return err
	}
	c.opening.Size = frame.Size
	r.pass(&protocol.Frame{Type: frame.Type, Channel: frame.Channel, Size: frame.Size}, false)
	return nil
}

func (r *Relay) signal(c *channel, frame *protocol.Frame) (answer *protocol.Frame) {
	name, err := protocol.ParseSignal(frame.Signal)
	if err == nil && len(c.signalsWaiting)+len(c.signalsSent) >= maxSignals {
		err = protocol.ErrLimitExceeded.Errorf("a channel may have %d signals unanswered", maxSignals)
	}
	if err != nil {
		answer = r.refusal(frame.Channel, err, false)
		answer.Signal = frame.Signal[:min(len(frame.Signal), 16)]
		return answer
	}
	if r.link == nil {
		c.signalsWaiting = append(c.signalsWaiting, name)
	} else {
		c.signalsSent = append(c.signalsSent, name)
	}
	r.pass(&protocol.Frame{Type: frame.Type, Channel: frame.Channel, Signal: name}, true)
	return nil
}

func (r *Relay) input(c *channel, frame *protocol.Frame) error {
	switch {
	case len(frame.Data) > protocol.MaxDataBytes:
		return protocol.ErrInvalidFrame.Errorf("an input frame may carry %d bytes", protocol.MaxDataBytes)
	case c.inputRefused, c.inputClosed && frame.Type == protocol.FrameCloseInput:
	case c.inputClosed:
		return protocol.ErrInvalidFrame.Errorf("input follows close_input on channel %d", frame.Channel)
	case frame.Type == protocol.FrameCloseInput:
		c.inputClosed = true
		r.pass(&protocol.Frame{Type: frame.Type, Channel: frame.Channel}, true)
	default:
		fresh, err := c.keepInput(frame)
		if err != nil {
			return err
		}
		if len(fresh.Data) > 0 {
			r.pass(fresh, true)
		}
	}
	return nil
}

// keepInput adds the part of the frame that is new, and returns that part.
func (c *channel) keepInput(frame *protocol.Frame) (*protocol.Frame, error) {
	if len(c.input) == 0 {
		// Only the host knows how far an earlier socket of this writer got.
		c.inputStart = max(c.inputStart, frame.Offset)
	}
	end := c.inputStart + int64(len(c.input))
	if frame.Offset > end {
		return nil, protocol.ErrInputGap.Errorf("input on channel %d starts at offset %d, after input that ended at %d",
			frame.Channel, frame.Offset, end)
	}
	fresh := frame.Data[min(end-frame.Offset, int64(len(frame.Data))):]
	if len(c.input)+len(fresh) > protocol.InputWindow {
		return nil, protocol.ErrInvalidFrame.Errorf("channel %d has more than %d bytes of input unacknowledged",
			frame.Channel, protocol.InputWindow)
	}
	c.input = append(c.input, fresh...)
	return &protocol.Frame{Type: protocol.FrameInput, Channel: frame.Channel, Offset: end, Data: fresh}, nil
}
