package process

import (
	"context"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/stream"
)

// Accepted returns how much of the writer's input the process has accepted.
func (p *Process) Accepted(writer string) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.Input.Accepted(writer)
}

// Write accepts the part of data, sent by writer at offset, that is new. That
// wakes the session, and first gives a terminal the size unless it is nil.
//
// Input is accepted only while this host owns a running machine. So it reaches
// the guest, or is stored with the next pause, or the session is seen to crash.
func (p *Process) Write(ctx context.Context, writer string, offset int64, data []byte, size *protocol.Size) error {
	for waited := false; ; waited = true {
		var room, changed <-chan struct{}
		err := p.whenAwake(ctx, func(awake bool) (done bool, err error) {
			unseen, err := p.Input.Unseen(writer, offset, data)
			switch {
			case err != nil || len(unseen) == 0:
				return true, err
			case !p.running():
				return true, p.endedProblem()
			case p.Input.Closed:
				return true, protocol.ErrInputClosed.Errorf(
					"the input of process %q is closed; start a command with stdin to keep it open", p.record.ID)
			case awake:
				if p.accept(writer, unseen, size) == len(unseen) {
					return true, nil
				}
			case p.table.Guest.State().Gone != nil:
				return true, p.table.Guest.State().Gone
			case !waited || len(p.Input.Data) < guest.InputWindow:
				return false, nil
			}
			// The program is not reading. Input that only waits for it lets the session sleep.
			if p.room == nil {
				p.room = make(chan struct{})
			}
			room, changed = p.room, p.mu.Changed()
			return true, nil
		})
		if room == nil {
			return err
		}
		select {
		case <-room:
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// accept queues as much of data as there is room for, and returns how much that is.
func (p *Process) accept(writer string, data []byte, size *protocol.Size) int {
	if size != nil {
		p.resize(*size)
	}
	accepted := p.Input.Accept(writer, data, guest.InputWindow)
	if accepted > 0 {
		p.table.Guest.Touch()
		stream.Signal(p.news)
	}
	return accepted
}

// whenAwake calls try under the lock, waking the session between calls, until
// it is done. try may queue something for the guest only if awake.
func (p *Process) whenAwake(ctx context.Context, try func(awake bool) (done bool, err error)) error {
	session := p.table.Guest
	p.mu.Lock()
	done, err := try(session.State().Serving)
	p.mu.Unlock()
	for !done {
		var release func()
		if release, err = session.Hold(ctx); err != nil {
			return err
		}
		p.mu.Lock()
		done, err = try(session.State().Reachable)
		p.mu.Unlock()
		release()
	}
	return err
}

// CloseInput ends a command's input after what has been accepted.
func (p *Process) CloseInput(ctx context.Context) error {
	if p.terminal {
		return protocol.ErrInvalidRequest.Errorf("a terminal's input cannot be closed; send Ctrl-D")
	}
	return p.whenAwake(ctx, func(awake bool) (bool, error) {
		if awake {
			p.Input.Closed = true
			stream.Signal(p.news)
		}
		return p.Input.Closed || !p.running(), nil
	})
}

// Resize sets a terminal's size. Unless wake is set, it does nothing to a sleeping session.
func (p *Process) Resize(ctx context.Context, size protocol.Size, wake bool) error {
	if !p.terminal {
		return protocol.ErrInvalidRequest.Errorf("only a terminal can be resized")
	}
	if err := size.Validate(); err != nil {
		return err
	}
	return p.whenAwake(ctx, func(awake bool) (bool, error) {
		if awake {
			p.resize(size)
		}
		return awake || !wake || !p.running(), nil
	})
}

func (p *Process) resize(size protocol.Size) {
	if p.terminal && p.running() {
		p.logs[0].Resize(size)
		stream.Signal(p.news)
	}
}
