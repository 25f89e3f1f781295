package screen

// printASCII is print for a run of printable ASCII, a line at a time.
func (s *Screen) printASCII(text []byte) {
	if s.charsets.active != 0 || s.modes.insert || s.modes.noWrap {
		for _, b := range text {
			s.print(rune(b))
		}
		return
	}
	pen := s.pen
	for len(text) > 0 {
		if s.x == s.cols {
			s.wrap()
		}
		n := min(len(text), s.cols-s.x)
		cells := s.overwrite(n)
		for i, b := range text[:len(cells)] {
			c := &cells[i]
			c.text, c.style = uint32(b), pen
		}
		text = text[n:]
	}
	s.lastWidth = 1
}

func (s *Screen) print(r rune) {
	r = s.charsets.active.translate(r)
	width := runeWidth(r)
	if width == 0 {
		s.printMark(r)
		return
	}
	if s.x+width > s.cols && s.modes.noWrap {
		s.x = s.cols - 1
		if width == 2 {
			s.lastWidth = 0
			return
		}
	} else if s.x+width > s.cols {
		s.wrap()
	}
	if s.modes.insert {
		s.row(s.y).insert(s.x, width, s.cols, cell{style: s.pen})
	}
	cells := s.overwrite(width)
	cells[0] = cell{uint32(r), s.pen}
	if width == 2 {
		cells[1] = cell{rightHalf, s.pen}
	}
	s.lastWidth = width
}

// printMark joins r to the character just printed. Without one, it takes a cell of its own.
func (s *Screen) printMark(r rune) {
	if s.lastWidth > 0 {
		s.row(s.y).addMark(s.x-s.lastWidth, r, s.cols)
	} else if s.x < s.cols {
		s.overwrite(1)[0] = cell{uint32(r), s.pen}
	}
}

// overwrite moves the cursor over n cells, and returns them for the caller to set.
func (s *Screen) overwrite(n int) []cell {
	l, start := s.row(s.y), s.x
	s.x += n
	l.split(start, cell{style: s.pen})
	l.split(s.x, cell{style: s.pen})
	return l.span(start, s.x, s.cols)
}

func (s *Screen) wrap() {
	s.row(s.y).erase(s.x, s.cols, s.cols, cell{style: s.pen})
	s.x = 0
	if s.y == s.bottom {
		s.scroll(s.pen.erased())
	} else if s.y < s.rows-1 {
		s.y++
	}
	s.row(s.y).wrapped = true
}

// repeat prints the character just printed n more times.
func (s *Screen) repeat(n int) {
	if s.lastWidth == 0 {
		return
	}
	l := s.row(s.y)
	c := l.at(s.x - s.lastWidth)
	marks := string(l.marksOf(c))
	cost := 1 + 2*len(marks)
	if s.modes.insert {
		cost += s.cols / 16
	}
	if !s.spendBudget(int64(n) * int64(cost)) {
		return
	}
	for range n {
		s.print(c.char())
		for _, r := range marks {
			s.printMark(r)
		}
	}
}
