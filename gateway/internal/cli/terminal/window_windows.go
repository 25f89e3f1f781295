package terminal

import (
	"os"
	"time"

	"golang.org/x/sys/windows"
)

// watchWindow polls, since Windows has no signal for a window's new size.
func watchWindow() (changes <-chan time.Time, stop func()) {
	ticker := time.NewTicker(200 * time.Millisecond)
	return ticker.C, ticker.Stop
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
