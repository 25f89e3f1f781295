package screen

// confine cancels a pending wrap and brings the cursor back to where it may be.
func (s *Screen) confine() {
	s.x = clamp(s.x, 0, s.cols-1)
	s.confineRow()
}

func (s *Screen) confineRow() {
	if s.modes.origin {
		s.y = clamp(s.y, s.top, s.bottom)
	} else {
		s.y = clamp(s.y, 0, s.rows-1)
	}
}

// moveTo counts y from the top of the region in origin mode. As in xterm.js,
// relative moves go through it too, and so drift downwards in that mode.
func (s *Screen) moveTo(x, y int) {
	s.x, s.y = x, y
	if s.modes.origin {
		s.y += s.top
	}
	s.confine()
}

func (s *Screen) moveBy(dx, dy int) {
	s.confine()
	s.moveTo(s.x+dx, s.y+dy)
}

func (s *Screen) moveUp(n int) {
	if s.y >= s.top {
		n = min(n, s.y-s.top)
	}
	s.moveBy(0, -n)
}

func (s *Screen) moveDown(n int) {
	if s.y <= s.bottom {
		n = min(n, s.bottom-s.y)
	}
	s.moveBy(0, n)
}

// nextRow moves down a row, or scrolls at the bottom of the region. It reports whether the cursor moved.
func (s *Screen) nextRow() bool {
	if s.y == s.bottom {
		s.scroll(s.pen.erased())
	} else if s.y < s.rows-1 {
		s.y++
		return true
	}
	return false
}

func (s *Screen) lineFeed() {
	if s.newlineMode {
		s.x = 0
	}
	s.x = min(s.x, s.cols-1)
	if s.nextRow() {
		s.row(s.y).wrapped = false
	}
}

func (s *Screen) reverseIndex() {
	s.confine()
	if s.y == s.top {
		s.shiftDown(s.top, 1, s.pen.erased())
	} else {
		s.y = max(s.y-1, 0)
	}
}

func (s *Screen) backspace() {
	s.confineRow()
	if !s.modes.reverseWrap {
		s.confine()
	}
	switch {
	case s.x > 0:
		s.x--
	case s.modes.reverseWrap && s.y > s.top && s.y <= s.bottom && s.row(s.y).wrapped:
		s.row(s.y).wrapped = false
		s.x, s.y = s.cols-1, s.y-1
		if s.row(s.y).at(s.x).empty() {
			s.x--
		}
	}
}

func (s *Screen) saveCursor() {
	s.saved = savedCursor{min(s.x, s.cols-1), s.base() + s.y, s.pen, s.charsets.active}
}

func (s *Screen) restoreCursor() {
	s.x, s.y = s.saved.x, s.saved.line-s.base()
	s.pen, s.charsets.active = s.saved.pen, s.saved.charset
	s.confine()
}
