package terminal

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/windows"
)

// watchWindow calls check now and whenever the window may have a new size, until
// ctx ends. Windows has no signal for that, so it polls.
func watchWindow(ctx context.Context, check func()) {
	ticker := time.NewTicker(200 * time.Millisecond)
	defer ticker.Stop()
	for {
		check()
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// enableEscapes makes a console obey escape sequences as xterm does.
func enableEscapes(out *os.File) (undo func()) {
	console := windows.Handle(out.Fd())
	var mode uint32
	if windows.GetConsoleMode(console, &mode) != nil {
		return func() {}
	}
	const likeXterm = windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING | windows.DISABLE_NEWLINE_AUTO_RETURN
	_ = windows.SetConsoleMode(console, mode|likeXterm)
	return func() { _ = windows.SetConsoleMode(console, mode) }
}
