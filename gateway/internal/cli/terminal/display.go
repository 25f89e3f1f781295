package terminal

import (
	"io"
	"strings"
	"sync"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
)

const (
	pushTitle       = "\x1b[22;0t"
	popTitle        = "\x1b[23;0t"
	titleStackDepth = 10 // as in xterm
	cancelSequence  = "\x18"

	// LeaveAlternate returns from the alternate screen.
	LeaveAlternate = "\x1b[?1049l"

	// ResetModes undoes what a program may have left on, and keeps the cursor in place.
	ResetModes = "\x1b[?2026l" + // synchronized output
		"\x1b[!p" + // soft reset, for origin mode
		"\x1b7\x1b[r\x1b[<99u\x1b8" + // scroll region, kitty's keys
		"\x1b[?9l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1005l\x1b[?1006l\x1b[?1015l\x1b[?1016l" + // mouse
		"\x1b[?1004l\x1b[?2004l" + // focus, paste
		"\x1b[?1l\x1b>\x1b[>4m" + // cursor keys, keypad, xterm's modified keys
		"\x1b[4l\x1b[?5l\x1b[?7h" + // insert, reverse video, wrap
		"\x1b[?25h\x1b[0 q" + // cursor
		"\x1b(B\x0f\x1b]8;;\x1b\\\x1b[0m" // character set, link, pen
)

func setTitle(text string) string { return "\x1b]2;" + output.Printable(text) + "\a" }

// display writes a session's output to the local terminal, and shows notices in
// the window's title. It holds back an unfinished sequence or character, so that
// a notice never lands inside one.
type display struct {
	out        io.Writer
	isTerminal bool // otherwise output passes through, and nothing is added

	mu      sync.Mutex
	tracker escapeTracker
	held    []byte
	partial bool   // a sequence too long to hold back is partly written
	midLine bool   // the last output did not end a line
	notice  string // wanted in the title
	shown   string // in the title now
}

func newDisplay(out io.Writer, isTerminal bool) *display {
	if isTerminal {
		_, _ = io.WriteString(out, pushTitle)
	}
	return &display{out: out, isTerminal: isTerminal}
}

func (d *display) write(data []byte) error {
	if !d.isTerminal {
		_, err := d.out.Write(data)
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	// The program may set the title, so the notice steps aside for its output.
	out := []byte(d.hideNotice())
	whole := d.tracker.feed(data)
	if whole > 0 {
		out = append(append(out, d.held...), data[:whole]...)
		d.held = d.held[:0]
		d.partial = false
		d.midLine = data[whole-1] != '\n'
	}
	d.held = append(d.held, data[whole:]...)
	if d.partial || len(d.held) > maxSequenceBytes {
		out = append(out, d.held...)
		d.held = d.held[:0]
		d.partial = true
	}
	_, err := d.out.Write(append(out, d.showNotice()...))
	return err
}

// repaint starts afresh, wherever the output before it broke off.
func (d *display) repaint(data []byte) error {
	d.mu.Lock()
	if d.partial {
		data = append([]byte(cancelSequence), data...)
	}
	d.held = d.held[:0]
	d.tracker.state = inText
	d.mu.Unlock()
	return d.write(data)
}

// setNotice puts text in the title, or gives the title back if text is empty.
// A display that cannot be written to fails the next output instead.
func (d *display) setNotice(text string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.isTerminal && text != d.notice {
		d.notice = text
		_, _ = io.WriteString(d.out, d.hideNotice()+d.showNotice())
	}
}

func (d *display) showNotice() string {
	if d.notice == "" || d.partial {
		return ""
	}
	d.shown = d.notice
	return pushTitle + setTitle(d.notice)
}

// hideNotice also sets the program's title, for terminals with no stack of titles.
func (d *display) hideNotice() string {
	if d.shown == "" {
		return ""
	}
	d.shown = ""
	return setTitle(d.tracker.title) + popTitle
}

// restore leaves the terminal fit for the user's own shell, at the start of a line.
func (d *display) restore() {
	if !d.isTerminal {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	out := d.hideNotice()
	if d.partial {
		out += cancelSequence
	}
	// Leaving the alternate screen moves the cursor even when it is not in use.
	if d.tracker.alternateScreen {
		out += LeaveAlternate
	}
	out += ResetModes + setTitle("") + strings.Repeat(popTitle, d.tracker.pushedTitles+1)
	if d.midLine {
		out += "\r\n"
	}
	_, _ = io.WriteString(d.out, out)
}
