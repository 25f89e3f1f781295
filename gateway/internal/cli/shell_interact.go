package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/term"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

var defaultTerminalSize = protocol.Size{Cols: 80, Rows: 24}

// windowSize returns the size of the local terminal, within the protocol's limits.
func windowSize() protocol.Size {
	for _, f := range []*os.File{os.Stdout, os.Stdin} {
		if cols, rows, err := term.GetSize(int(f.Fd())); err == nil && cols > 1 && rows > 0 {
			return protocol.Size{Cols: min(cols, protocol.MaxCols), Rows: min(rows, protocol.MaxRows)}
		}
	}
	return defaultTerminalSize
}

// interact joins the local terminal to the session's until that ends (nil), the
// user detaches (errDetached) or something fails. It always restores the local one.
func (s *shell) interact(ctx context.Context, key detachKey) error {
	ctx, release := signal.NotifyContext(ctx, syscall.SIGHUP, syscall.SIGQUIT)
	defer release()
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	keyboard := int(os.Stdin.Fd())
	saved, err := term.MakeRaw(keyboard)
	if err != nil {
		return fmt.Errorf("put the terminal in raw mode: %w", err)
	}
	leaveRawMode := sync.OnceFunc(func() { _ = term.Restore(keyboard, saved) })
	defer leaveRawMode()
	// A signal frees the keyboard even while a write to the display is stuck.
	context.AfterFunc(ctx, leaveRawMode)
	defer enableEscapes(os.Stdout)()
	screen := newDisplay(os.Stdout, term.IsTerminal(int(os.Stdout.Fd())))
	defer screen.restore()

	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop(nil)
	wg.Go(func() { s.showStatus(ctx, screen) })
	var terminal io.Writer = s.attachment
	if s.readOnly {
		terminal = io.Discard
	} else {
		wg.Go(func() { s.followWindow(ctx) })
	}
	// Nothing can interrupt a read of standard input, so this ends with the program.
	go func() { stop(forwardKeys(terminal, os.Stdin, key)) }()

	for {
		event, err := s.attachment.Next(ctx)
		switch {
		case event.Kind == client.EventExit:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, protocol.ErrGenerationChanged):
			return fmt.Errorf(`%w; run "berth shell %s" again`, err, s.session)
		case event.Kind == client.EventOutput:
			err = screen.write(event.Data)
		case event.Kind == client.EventScreen && event.Offset > 0:
			// A repaint of nothing would only wipe the user's own scrollback.
			err = screen.repaint(event.Data)
		}
		if err != nil {
			return err
		}
	}
}

// followWindow passes on each new size. If the terminal refuses one it has
// ended, which its output reports.
func (s *shell) followWindow(ctx context.Context) {
	size := s.size
	watchWindow(ctx, func() {
		if now := windowSize(); now != size {
			size = now
			_ = s.attachment.Resize(size)
		}
	})
}

func (s *shell) showStatus(ctx context.Context, screen *display) {
	for {
		status, changed := s.socket.Status()
		screen.setNotice(statusNotice(status))
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// statusNotice is empty when there is nothing unusual to say.
func statusNotice(status client.Status) string {
	var notice string
	switch state := status.Session.State; {
	case status.Connection == client.Reconnecting:
		notice = "reconnecting"
	case state == protocol.StatePaused && status.ReadOnly:
		notice = "asleep"
	case state == protocol.StatePaused:
		notice = "asleep, type to wake"
	case state == protocol.StatePausing:
		notice = "falling asleep"
	case state == protocol.StateResuming:
		notice = "waking"
	case status.ReadOnly:
		notice = "read-only"
	default:
		return ""
	}
	return "berth: " + notice + " (" + status.Session.ID + ")"
}
