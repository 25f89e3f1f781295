// Package terminal joins this computer's terminal, or a pipe, to a terminal in a session.
package terminal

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

// DefaultSize is for a terminal that no window shows.
var DefaultSize = protocol.Size{Cols: 80, Rows: 24}

// WindowSize returns the size of the local terminal, within the protocol's limits.
func WindowSize() protocol.Size {
	for _, f := range []*os.File{os.Stdout, os.Stdin} {
		if cols, rows, err := term.GetSize(int(f.Fd())); err == nil && cols > 1 && rows > 0 {
			return protocol.Size{Cols: min(cols, protocol.MaxCols), Rows: min(rows, protocol.MaxRows)}
		}
	}
	return DefaultSize
}

// Interact joins the local terminal to the session's until that ends (nil), the
// user detaches (ErrDetached) or something fails. It always restores the local one.
// size is what the session's terminal was asked to have.
func Interact(ctx context.Context, s *client.Socket, a *client.Attachment, size protocol.Size, key DetachKey) error {
	status, _ := s.Status()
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
	wg.Go(func() {
		for status := range s.Statuses(ctx) {
			screen.setNotice(statusNotice(status))
		}
	})
	var terminal io.Writer = a
	if status.ReadOnly {
		terminal = io.Discard
	} else {
		wg.Go(func() { followWindow(ctx, a, size) })
	}
	// Nothing can interrupt a read of standard input, so this ends with the program.
	go func() { stop(forwardKeys(terminal, os.Stdin, key)) }()

	for {
		event, err := a.Next(ctx)
		switch {
		case event.Kind == client.EventExit:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, protocol.ErrGenerationChanged):
			return fmt.Errorf(`%w; run "berth shell %s" again`, err, status.Session.ID)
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
func followWindow(ctx context.Context, a *client.Attachment, size protocol.Size) {
	changes, stop := watchWindow()
	defer stop()
	for {
		if now := WindowSize(); now != size {
			size = now
			_ = a.Resize(size)
		}
		select {
		case <-changes:
		case <-ctx.Done():
			return
		}
	}
}

// statusNotice is empty when there is nothing unusual to say.
func statusNotice(status client.Status) string {
	var notice string
	switch state, reason := status.Session.State, status.Session.Reason; {
	case status.Connection == client.Reconnecting:
		notice = "reconnecting"
	case state == protocol.StatePaused && status.ReadOnly:
		notice = "asleep"
	case state == protocol.StatePaused:
		notice = "asleep, type to wake"
	case state == protocol.StatePausing && reason == protocol.ReasonRestarted:
		notice = "restarting"
	case state == protocol.StatePausing:
		notice = "falling asleep"
	case state == protocol.StateResuming:
		notice = "waking"
	case reason == protocol.ReasonHostDiskFull:
		notice = "waiting for room on the host's disk"
	case reason == protocol.ReasonStoreFailed:
		notice = "not being stored"
	case status.ReadOnly:
		notice = "read-only"
	default:
		return ""
	}
	return "berth: " + notice + " (" + status.Session.ID + ")"
}
