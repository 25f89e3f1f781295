package screen

import "sort"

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
	s.nextRow()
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

// A charset is named by the final byte that designates it. Zero is ASCII.
type charset byte

const (
	lineDrawing charset = '0'
	british     charset = 'A'
)

// lineDrawingRunes replace the characters from '`' to '~'.
var lineDrawingRunes = []rune("◆▒␉␌␍␊°±␤␋┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·")

func (c charset) translate(r rune) rune {
	switch {
	case c == lineDrawing && r >= '`' && r <= '~':
		return lineDrawingRunes[r-'`']
	case c == british && r == '#':
		return '£'
	}
	return r
}

type charsets struct {
	slots  [4]charset // G0 to G3
	slot   int
	active charset // slots[slot], unless restoring the cursor brought back another
}

func (c *charsets) shift(slot int) { c.slot, c.active = slot, c.slots[slot] }

func (c *charsets) designate(slot int, set charset) {
	if set != lineDrawing && set != british {
		set = 0
	}
	c.slots[slot] = set
	if slot == c.slot {
		c.active = set
	}
}

//go:generate sh -c "node testdata/xterm/widths.js | gofmt > width_table.go"

// A widthRun gives the width of the characters from first up to the next run.
type widthRun struct {
	first rune
	width uint8
}

var basicPlaneWidths = func() (widths [1 << 16]uint8) {
	for i := 0; int(widthRuns[i].first) < len(widths); i++ {
		for r := widthRuns[i].first; r < min(widthRuns[i+1].first, 1<<16); r++ {
			widths[r] = widthRuns[i].width
		}
	}
	return widths
}()

// runeWidth is the number of columns that xterm.js gives r under Unicode 11.
// Width libraries follow later versions, and would put text in other columns than the page.
func runeWidth(r rune) int {
	if int(r) < len(basicPlaneWidths) {
		return int(basicPlaneWidths[r])
	}
	next := sort.Search(len(widthRuns), func(i int) bool { return widthRuns[i].first > r })
	return int(widthRuns[next-1].width)
}
