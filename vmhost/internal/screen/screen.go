// Package screen turns a terminal's output into a repaint: escape sequences
// that bring an xterm.js terminal of the same size, in any earlier state, to
// the state in which the whole output would have left it.
//
// Where terminals disagree, the model follows xterm.js 6 with Unicode 11 widths
// and default options. It keeps no hyperlinks, images or palette changes, and of
// the national character sets only the British one.
package screen

import "github.com/berth-sh/berth/protocol"

const (
	maxScrollback = 1000 // lines; older ones are dropped
	maxMarkBytes  = 24   // combining marks on one cell; later ones are dropped
	maxOSCBytes   = 4096 // a longer title is cut short

	// A few sequences, such as a repeat or a column insert, can touch a whole
	// screen of cells for a few bytes. They are skipped while they have cost
	// more cells than the output has earned.
	initialBudget = 1 << 20
	budgetPerByte = 32
)

// Screen is the state of one terminal. Its repaint is also its stored form:
// writing it to a new Screen of the same size gives the same state back.
// A Screen is not safe for concurrent use.
type Screen struct {
	normal, alternate buffer
	*buffer           // the active one

	parser   parser
	pen      style
	charsets charsets
	modes    modes
	budget   int64

	// lastWidth is the width of the character just printed, which a combining
	// mark or a repeat refers to. It is 0 once anything else has happened.
	lastWidth int

	// xterm.js keeps these through a full reset.
	title        string
	cursorHidden bool
	newlineMode  bool
	cursorBlink  byte // the final byte of the last sequence for mode 12, or 0
}

// New returns a blank screen. A size out of range is moved to the nearest valid one.
func New(size protocol.Size) *Screen {
	cols, rows := clampSize(size)
	s := &Screen{budget: initialBudget}
	s.normal = buffer{cols: cols, rows: rows, scrollback: maxScrollback}
	s.alternate = buffer{cols: cols, rows: rows}
	s.reset()
	return s
}

// Write applies output, which may be cut anywhere. It always takes all of p.
func (s *Screen) Write(p []byte) (int, error) {
	s.budget += int64(len(p)) * budgetPerByte
	s.parse(p)
	return len(p), nil
}

// Resize changes the size as xterm.js does: the normal screen is wrapped anew,
// but for the line that holds the cursor, and the alternate screen is cropped.
func (s *Screen) Resize(size protocol.Size) {
	cols, rows := clampSize(size)
	if cols == s.cols && rows == s.rows {
		return
	}
	if s.buffer == &s.normal {
		s.alternate.lines = nil
	}
	s.normal.resize(cols, rows)
	s.alternate.resize(cols, rows)
	s.lastWidth = 0
}

func clampSize(size protocol.Size) (cols, rows int) {
	return clamp(size.Cols, 2, protocol.MaxCols), clamp(size.Rows, 1, protocol.MaxRows)
}

func clamp(n, low, high int) int { return max(low, min(n, high)) }

// spendBudget takes cells from the budget, or reports that it has too few.
func (s *Screen) spendBudget(cells int64) bool {
	if cells > s.budget {
		return false
	}
	s.budget -= cells
	return true
}

func (s *Screen) reset() {
	s.buffer = &s.normal
	s.normal.reset(cell{})
	s.normal.saved, s.alternate.saved = savedCursor{}, savedCursor{}
	s.pen, s.charsets, s.modes = style{}, charsets{}, modes{}
}

func (s *Screen) softReset() {
	s.top, s.bottom = 0, s.rows-1
	s.saved = savedCursor{line: s.base()}
	s.pen, s.charsets = style{}, charsets{}
	s.modes = modes{mouseTracking: s.modes.mouseTracking, mouseEncoding: s.modes.mouseEncoding}
	s.cursorHidden = false
}
