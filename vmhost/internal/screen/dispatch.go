package screen

import "strings"

func (s *Screen) execute(control rune) {
	s.lastWidth = 0
	switch control {
	case '\r':
		s.x = 0
	case '\n', '\v', '\f':
		s.lineFeed()
	case '\b':
		s.backspace()
	case '\t':
		s.tab(1, 1)
	case 0x0e: // SO
		s.charsets.shift(1)
	case 0x0f: // SI
		s.charsets.shift(0)
	case 0x84, 0x85, 0x88: // IND, NEL and HTS
		s.dispatchEscape(0, byte(control-0x40))
	}
}

func (s *Screen) dispatchEscape(intermediate, final byte) {
	switch intermediate {
	case 0:
		s.dispatchPlainEscape(final)
	case '(', ')', '*', '+', '-', '.':
		if strings.IndexByte("0AB4C5RQKYE6ZH7=", final) >= 0 {
			s.charsets.designate(int(intermediate&3), charset(final))
		}
	case '%':
		if final == '@' || final == 'G' {
			s.charsets.shift(0)
			s.charsets.designate(0, 0)
		}
	case '#':
		if final == '8' { // DECALN
			for y := range s.rows {
				s.row(y).reset(cell{'E', s.pen})
			}
			s.moveTo(0, 0)
		}
	}
}

func (s *Screen) dispatchPlainEscape(final byte) {
	switch final {
	case '7':
		s.saveCursor()
	case '8':
		s.restoreCursor()
	case 'E':
		s.x = 0
		fallthrough
	case 'D':
		s.confine()
		s.nextRow()
	case 'H':
		s.setTab(true)
	case 'M':
		s.reverseIndex()
	case '=', '>':
		s.modes.keypad = final == '='
	case 'c':
		s.reset()
	case '~':
		s.charsets.shift(1)
	case 'n', '}':
		s.charsets.shift(2)
	case 'o', '|':
		s.charsets.shift(3)
	}
}

func (s *Screen) dispatchCSI(final byte) {
	p := &s.parser.params
	first, n := p.values[0], min(p.positive(0), maxCount)
	switch [3]byte{s.parser.prefix, s.parser.intermediate, final} {
	case [3]byte{0, 0, final}:
		s.dispatchPlainCSI(final, first, n)
	case [3]byte{'?', 0, 'h'}, [3]byte{'?', 0, 'l'}:
		for _, mode := range p.values[:p.count] {
			s.setPrivateMode(mode, final)
		}
	case [3]byte{'?', 0, 'J'}:
		if s.spendBudget(int64(s.cols * s.rows)) {
			s.eraseInDisplay(first, (*line).eraseUnprotected)
		}
	case [3]byte{'?', 0, 'K'}:
		s.eraseInLine(first, (*line).eraseUnprotected)
	case [3]byte{0, ' ', '@'}: // SL
		s.shiftColumns(0, n, (*line).delete)
	case [3]byte{0, ' ', 'A'}: // SR
		s.shiftColumns(0, n, (*line).insert)
	case [3]byte{0, '\'', '}'}: // DECIC
		s.shiftColumns(s.x%s.cols, n, (*line).insert)
	case [3]byte{0, '\'', '~'}: // DECDC
		s.shiftColumns(s.x%s.cols, n, (*line).delete)
	case [3]byte{0, ' ', 'q'}: // DECSCUSR
		if first <= 6 {
			s.modes.cursorStyle = first
		}
	case [3]byte{0, '!', 'p'}: // DECSTR
		s.softReset()
	case [3]byte{0, '"', 'q'}: // DECSCA
		switch first {
		case 1:
			s.pen.bg |= protected
		case 0, 2:
			s.pen.bg &^= protected
		}
	}
}

// maxCount exceeds every screen and every affordable repeat, and keeps sums from overflowing.
const maxCount = 1 << 30

func (s *Screen) dispatchPlainCSI(final byte, first, n int) {
	p := &s.parser.params
	switch final {
	case 'm': // SGR
		s.pen.apply(p)
	case 'A': // CUU
		s.moveUp(n)
	case 'B': // CUD
		s.moveDown(n)
	case 'C', 'a': // CUF, HPR
		s.moveBy(n, 0)
	case 'D': // CUB
		s.moveBy(-n, 0)
	case 'E': // CNL
		s.moveDown(n)
		s.x = 0
	case 'F': // CPL
		s.moveUp(n)
		s.x = 0
	case 'G', '`': // CHA, HPA
		s.moveTo(n-1, s.y)
	case 'H', 'f': // CUP, HVP
		s.moveTo(p.positive(1)-1, n-1)
	case 'd': // VPA
		s.moveTo(s.x, n-1)
	case 'e': // VPR
		s.moveBy(0, n)
	case 'I': // CHT
		s.tab(n, 1)
	case 'Z': // CBT
		s.tab(n, -1)
	case 'g': // TBC
		switch first {
		case 0:
			s.setTab(false)
		case 3:
			s.tabs = tabStops{}
		}
	case 'J': // ED
		s.eraseInDisplay(first, (*line).erase)
	case 'K': // EL
		s.eraseInLine(first, (*line).erase)
	case 'X': // ECH
		s.confine()
		s.row(s.y).erase(s.x, s.x+n, s.cols, s.pen.erased())
	case '@': // ICH
		s.confine()
		s.row(s.y).insert(s.x, n, s.cols, s.pen.erased())
	case 'P': // DCH
		s.confine()
		s.row(s.y).delete(s.x, n, s.cols, s.pen.erased())
	case 'L': // IL
		s.confine()
		if s.inRegion() {
			s.shiftDown(s.y, n, s.pen.erased())
			s.x = 0
		}
	case 'M': // DL
		s.confine()
		if s.inRegion() {
			s.shiftUp(s.y, n, s.pen.erased())
			s.x = 0
		}
	case 'S': // SU
		s.shiftUp(s.top, n, s.pen.erased())
	case 'T': // SD
		s.shiftDown(s.top, n, cell{})
	case 'b': // REP
		s.repeat(n)
	case 'h', 'l': // SM, RM
		for _, mode := range p.values[:p.count] {
			switch mode {
			case 4:
				s.modes.insert = final == 'h'
			case 20:
				s.newlineMode = final == 'h'
			}
		}
	case 'r': // DECSTBM
		bottom := s.rows
		if p.count > 1 && p.values[1] > 0 {
			bottom = min(p.values[1], s.rows)
		}
		if n < bottom {
			s.top, s.bottom = n-1, bottom-1
			s.moveTo(0, 0)
		}
	case 's':
		s.saveCursor()
	case 'u':
		s.restoreCursor()
	}
}

// An eraser fills the columns of a line from start to end.
type eraser func(l *line, start, end, cols int, fill cell)

// Which part of the line or the screen an erase takes.
const (
	fromCursor = iota
	toCursor
	everything
	scrollbackOnly
)

func (s *Screen) eraseInLine(part int, erase eraser) {
	s.confineRow()
	l, fill := s.row(s.y), s.pen.erased()
	switch part {
	case fromCursor:
		erase(l, s.x, s.cols, s.cols, fill)
		l.wrapped = l.wrapped && s.x > 0
	case toCursor:
		erase(l, 0, s.x+1, s.cols, fill)
	case everything:
		erase(l, 0, s.cols, s.cols, fill)
		l.wrapped = false
	}
}

func (s *Screen) eraseInDisplay(part int, erase eraser) {
	s.confineRow()
	var whole []*line
	switch rows := s.lines[s.base():]; part {
	case fromCursor:
		s.eraseInLine(part, erase)
		whole = rows[s.y+1:]
	case toCursor:
		s.eraseInLine(part, erase)
		rows[s.y].wrapped = false
		if s.x+1 >= s.cols && s.y+1 < s.rows {
			rows[s.y+1].wrapped = false
		}
		whole = rows[:s.y]
	case everything:
		whole = rows
	case scrollbackOnly:
		s.dropOldest(s.base())
	}
	fill := s.pen.erased()
	for _, l := range whole {
		erase(l, 0, s.cols, s.cols, fill)
		l.wrapped = false
	}
}

// shiftColumns inserts or deletes n columns at x, in every row of the region.
func (s *Screen) shiftColumns(x, n int, shift func(l *line, x, n, cols int, fill cell)) {
	if !s.inRegion() || !s.spendBudget(int64(s.cols*(s.bottom-s.top+1))) {
		return
	}
	for y := s.top; y <= s.bottom; y++ {
		shift(s.row(y), x, n, s.cols, s.pen.erased())
		s.row(y).wrapped = false
	}
}
