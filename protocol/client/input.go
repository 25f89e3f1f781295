package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/berth-sh/berth/protocol"
)

// Write sends input, which is applied once and in order across reconnects. It
// blocks while [protocol.InputWindow] bytes are unacknowledged, until the
// attachment ends. Input that the process refuses fails a later Write.
func (a *Attachment) Write(p []byte) (int, error) {
	a.socket.mu.Lock()
	defer a.socket.mu.Unlock()
	ready := func() bool { return len(a.input) < protocol.InputWindow || a.writeError() != nil }
	for written := 0; ; {
		_ = a.await(context.Background(), ready)
		if err := a.writeError(); err != nil {
			return written, err
		}
		n := min(len(p)-written, protocol.InputWindow-len(a.input))
		a.input = append(a.input, p[written:written+n]...)
		a.socket.sendable.notify()
		written += n
		if written == len(p) {
			return written, nil
		}
	}
}

// controlError is why the attachment cannot act on its process, if it cannot.
func (a *Attachment) controlError() error {
	switch {
	case errors.Is(a.err, io.EOF):
		return protocol.ErrProcessEnded.Errorf("process %s has ended", a.id)
	case a.err == nil && a.socket.status.ReadOnly:
		return protocol.ErrForbidden.Errorf("a watch token cannot type, resize or signal")
	}
	return a.err
}

func (a *Attachment) writeError() error {
	err := cmp.Or(a.controlError(), a.inputErr)
	if err == nil && a.inputClosed {
		return protocol.ErrInputClosed.Errorf("the input of process %s is closed", a.id)
	}
	return err
}

// CloseInput closes a command's stdin after the input written so far. It does not block.
func (a *Attachment) CloseInput() error {
	a.socket.mu.Lock()
	defer a.socket.mu.Unlock()
	if err := a.controlError(); err != nil {
		return err
	}
	a.inputClosed = true
	a.socket.sendable.notify()
	a.changed.notify()
	return nil
}

// Resize sets this viewer's size. It does not block, and of several quick calls
// only the last is sure to be sent.
func (a *Attachment) Resize(size protocol.Size) error {
	a.socket.mu.Lock()
	defer a.socket.mu.Unlock()
	if err := size.Validate(); err != nil {
		return err
	}
	if err := a.controlError(); err != nil {
		return err
	}
	if a.process.PTY == nil {
		return protocol.ErrInvalidRequest.Errorf("process %s is not a terminal", a.id)
	}
	a.size = size
	a.sizeWanted = true
	a.channel.resizeDue = true
	a.socket.sendable.notify()
	return nil
}

// maxPendingSignals bounds the unanswered signals of one attachment.
const maxPendingSignals = 16

type pendingSignal struct {
	name           string
	sent, answered bool
	err            error
}

// Signal sends a signal such as "INT" ahead of any waiting input, and returns
// once it is delivered. It is never sent twice: [protocol.ErrInterrupted] means
// that it may or may not have arrived.
func (a *Attachment) Signal(ctx context.Context, name string) error {
	name, err := protocol.ParseSignal(name)
	if err != nil {
		return err
	}
	a.socket.mu.Lock()
	defer a.socket.mu.Unlock()
	if err := cmp.Or(ctx.Err(), a.controlError()); err != nil {
		return err
	}
	if len(a.signals) >= maxPendingSignals {
		return protocol.ErrLimitExceeded.Errorf("%d signals to process %s are still unanswered",
			len(a.signals), a.id)
	}
	s := &pendingSignal{name: name}
	a.signals = append(a.signals, s)
	a.socket.sendable.notify()
	err = a.await(ctx, func() bool { return s.answered || a.err != nil })
	switch {
	case s.answered:
		return s.err
	case !s.sent:
		a.signals = slices.DeleteFunc(a.signals, func(other *pendingSignal) bool { return other == s })
	case errors.Is(a.err, io.EOF):
		return nil // the exit that it caused can overtake the answer
	}
	return cmp.Or(err, a.controlError())
}

// answerSignal settles the oldest signal in flight, if there is one.
func (a *Attachment) answerSignal(err error) {
	if len(a.signals) > 0 && a.signals[0].sent {
		a.signals[0].answered, a.signals[0].err = true, err
		a.signals = a.signals[1:]
	}
}
