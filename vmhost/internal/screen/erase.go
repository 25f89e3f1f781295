package screen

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
