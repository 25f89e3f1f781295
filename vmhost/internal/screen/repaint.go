package screen

import (
	"slices"
	"strconv"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

// fullReset first cancels any unfinished sequence, which the escape alone would
// complete, and then undoes what xterm.js keeps through a reset.
const fullReset = "\x18\x1bc\x1b[20l\x1b[?25l"

// Repaint returns the bytes that bring a terminal of this size to this state.
// They hold no query, bell or clipboard write, and end with the sequence or
// character that the output left unfinished, if any.
//
// To stay within protocol.MaxScreenBytes it gives up the oldest scrollback, then
// colours and attributes, then combining marks.
func (s *Screen) Repaint() []byte {
	s.normalize()
	detail, dropped := fullDetail, 0
	for {
		p := &painter{cols: s.cols, detail: detail}
		ends := s.paint(p, dropped)
		excess := len(p.out) - protocol.MaxScreenBytes
		switch {
		case excess <= 0:
			return p.out
		case dropped < s.normal.base():
			// The margin covers a preamble that grows when the first line changes.
			const margin = 4096
			n, _ := slices.BinarySearch(ends, excess+margin)
			dropped = min(dropped+n+1, s.normal.base())
		default:
			detail++
		}
	}
}

// normalize leaves the few states that no repaint can reach for the nearest that
// one can, so that s and a screen restored from it go on alike.
func (s *Screen) normalize() {
	if s.modes.origin && !s.inRegion() {
		s.confineRow()
		s.lastWidth = 0
	}
	pendingWrap := s.x == s.cols && s.lastWidth == 0
	if l := s.row(s.y); pendingWrap && s.buffer == &s.alternate && l.at(s.cols-1).empty() {
		// A space looks the same, and this screen is never wrapped anew.
		l.store(s.cols, s.cols)
		l.cells[s.cols-1].text = ' '
	}
	s.normal.normalizeRemnants()
	s.alternate.normalizeRemnants()
	// Only restoring the cursor activates a set outside the current slot, and it cancels a pending wrap.
	if c := &s.charsets; c.active != s.saved.charset || pendingWrap && c.active != 0 {
		c.slots[c.slot] = c.active
	}
}

// paint writes everything but the oldest dropped lines, and returns where each line of the normal screen ends.
func (s *Screen) paint(p *painter, dropped int) []int {
	p.write(fullReset)
	p.write("\x1b]2;" + s.title + "\x1b\\")
	if saved := s.alternate.saved; s.buffer == &s.normal && saved != (savedCursor{}) {
		p.write("\x1b[?47h")
		p.save(saved, saved.line, "\x1b7")
		p.write("\x1b[?47l\x1b[H")
		p.x = 0
	}
	ends := p.buffer(&s.normal, dropped)
	if s.buffer == &s.alternate {
		if saved := s.normal.saved; saved.line == s.normal.base()+s.normal.y {
			// The usual case, in the form that other terminals pair with the program's way out.
			p.save(saved, s.normal.y, "\x1b[?1049h")
			p.write("\x1b[2J") // it was filled with the saved pen's background
		} else {
			p.moveTo(0, s.normal.y)
			p.write("\x1b[?47h")
		}
		p.moveTo(0, 0)
		p.buffer(&s.alternate, 0)
	}
	s.paintInputModes(p)
	s.paintCursor(p)
	p.out = s.parser.appendUnfinished(p.out)
	return ends
}

// buffer paints a screen with its saved cursor, tab stops and scroll region.
func (p *painter) buffer(b *buffer, dropped int) []int {
	saved, savedRow := b.saved, b.saved.line-b.base()
	saved.line = max(saved.line-dropped, 0)
	onScreen := savedRow >= 0 && savedRow < b.rows
	if !onScreen && saved != (savedCursor{}) {
		// The line is out of the cursor's reach: scroll as far on the blank screen instead.
		p.write(strings.Repeat("\n", saved.line))
		p.save(saved, min(saved.line, b.rows-1), "\x1b7")
		p.write("\x1b[3J")
		p.moveTo(0, 0)
	}
	ends := p.lines(b.lines[dropped:], b.rows)
	if onScreen && saved != (savedCursor{}) {
		p.save(saved, savedRow, "\x1b7")
	}
	if !slices.Equal(b.tabs[:b.cols], defaultTabs[:b.cols]) {
		p.write("\x1b[3g")
		for x, stop := range b.tabs[:b.cols] {
			if stop {
				p.csi(x+1, "G\x1bH")
			}
		}
	}
	if b.top > 0 || b.bottom < b.rows-1 {
		p.csi(b.top+1, ";"+strconv.Itoa(b.bottom+1)+"r")
	}
	return ends
}

// save stores a cursor on row y by means of sequence.
func (p *painter) save(saved savedCursor, y int, sequence string) {
	p.moveTo(saved.x, y)
	p.setPen(saved.pen)
	if saved.charset != 0 {
		sequence = "\x1b(" + string(rune(saved.charset)) + sequence + "\x1b(B"
	}
	p.write(sequence)
	p.setPen(style{})
}

func (p *painter) writeIf(on bool, sequence string) {
	if on {
		p.write(sequence)
	}
}

// paintInputModes sets the modes that have no bearing on painting.
func (s *Screen) paintInputModes(p *painter) {
	m := s.modes
	p.writeIf(m.cursorKeys, "\x1b[?1h")
	p.writeIf(m.keypad, "\x1b=")
	p.writeIf(m.reverseWrap, "\x1b[?45h")
	p.writeIf(m.focusEvents, "\x1b[?1004h")
	p.writeIf(m.bracketedPaste, "\x1b[?2004h")
	p.writeIf(m.mouseTracking != 0, "\x1b[?"+strconv.Itoa(m.mouseTracking)+"h")
	p.writeIf(m.mouseEncoding != 0, "\x1b[?"+strconv.Itoa(m.mouseEncoding)+"h")
	p.writeIf(m.cursorStyle != 0, "\x1b["+strconv.Itoa(m.cursorStyle)+" q")
	p.writeIf(s.cursorBlink != 0, "\x1b[?12"+string(rune(s.cursorBlink)))
	p.writeIf(s.newlineMode, "\x1b[20h")
	p.writeIf(!s.cursorHidden, "\x1b[?25h")
}

// paintCursor places the cursor, and sets the pen and the modes that affect printing.
func (s *Screen) paintCursor(p *painter) {
	y := s.y
	if s.modes.origin {
		p.write("\x1b[?6h")
		y -= s.top
	}
	p.writeIf(s.modes.noWrap, "\x1b[?7l")
	justPrinted := s.lastWidth > 0
	pendingWrap := !justPrinted && s.x == s.cols
	// The last cell must be printed untranslated.
	charsetsLast := pendingWrap && s.charsets.active != 0
	if !charsetsLast {
		p.charsets(s.charsets)
	}
	if pendingWrap {
		s.paintPendingWrap(p, y)
		p.write(separator)
	} else {
		p.moveTo(min(s.x-s.lastWidth, s.cols-1), y)
	}
	if charsetsLast {
		p.charsets(s.charsets)
	}
	p.writeIf(s.modes.insert, "\x1b[4h")
	if justPrinted {
		// Ending on the same character lets a combining mark or a repeat follow.
		if s.modes.insert {
			p.csi(s.lastWidth, "P")
		}
		l, x := s.row(s.y), s.x-s.lastWidth
		p.setPen(s.pen)
		p.write(string(l.at(x).char()) + string(l.marksOf(p.cell(l, x))))
	}
	p.setPen(s.pen)
}

// paintPendingWrap leaves the cursor past the end of row y, which only printing can do.
func (s *Screen) paintPendingWrap(p *painter, y int) {
	l, x := s.row(s.y), s.cols-1
	if l.at(x).text == rightHalf {
		x--
	}
	switch {
	case !p.cell(l, x).empty():
		p.moveTo(x, y)
		p.char(l, x)
	case s.buffer == &s.normal:
		// Print on the other screen: the cursor keeps its place across the switch.
		p.write("\x1b[?47h")
		p.moveTo(x, s.y)
		p.write(" \x1b[?47l")
	default: // the cell was given up to save space
		p.moveTo(x, y)
		p.write(" ")
	}
}

// charsets may move the cursor.
func (p *painter) charsets(c charsets) {
	for slot, set := range c.slots {
		if set != 0 {
			p.out = append(p.out, esc, "()*+"[slot], byte(set))
		}
	}
	p.write([...]string{"", "\x0e", "\x1bn", "\x1bo"}[c.slot])
	if c.slots[c.slot] != c.active {
		p.write("\x1b8\x1b[m")
		p.pen = style{}
	}
}
