package screen

import (
	"bytes"
	"unicode/utf8"
)

// A cell is one column of a line. The zero cell is empty, which differs from a
// space when lines are copied or wrapped anew.
type cell struct {
	text uint32 // a character or rightHalf, below a 1-based index into line.marks
	style
}

const (
	charBits  = 21
	charMask  = 1<<charBits - 1
	rightHalf = charMask // the second column of a wide character
)

func (c cell) char() rune  { return rune(c.text & charMask) }
func (c cell) empty() bool { return c.text == 0 }

// marks are the combining characters of one cell, as UTF-8 padded with zeros.
type marks [maxMarkBytes]byte

func (m *marks) bytes() []byte { return bytes.TrimRight(m[:], "\x00") }

// A line stores only the cells up to the last one written, so that clearing and
// scrolling cost the same at any width. A wide character always has both halves.
type line struct {
	cells   []cell
	rest    cell // fills every column after cells
	marks   []marks
	wrapped bool // continues the line above
}

func (l *line) reset(fill cell) {
	l.cells, l.marks = l.cells[:0], l.marks[:0]
	l.rest, l.wrapped = fill, false
}

func (l *line) at(x int) cell {
	if x < len(l.cells) {
		return l.cells[x]
	}
	return l.rest
}

// length is the number of columns up to the end of the text.
func (l *line) length(cols int) int {
	if !l.rest.empty() && len(l.cells) < cols {
		return cols
	}
	n := len(l.cells)
	for n > 0 && l.cells[n-1].empty() {
		n--
	}
	return n
}

// span returns the cells from start to end, all of which the caller must set.
func (l *line) span(start, end, cols int) []cell {
	if stored := len(l.cells); stored < end {
		if cap(l.cells) < end {
			l.cells = append(make([]cell, 0, min(cols, max(2*end, 16))), l.cells...)
		}
		l.cells = l.cells[:end]
		if stored < start {
			fillCells(l.cells[stored:start], l.rest)
		}
	}
	return l.cells[start:end]
}

// store makes sure that the first n columns are in cells.
func (l *line) store(n, cols int) { l.span(n, n, cols) }

func fillCells(cells []cell, fill cell) {
	for i := range cells {
		cells[i] = fill
	}
}

// split replaces a wide character that straddles the left edge of column x.
func (l *line) split(x int, fill cell) {
	if x < len(l.cells) && l.cells[x].text == rightHalf {
		l.cells[x-1], l.cells[x] = fill, fill
	}
}

func (l *line) erase(start, end, cols int, fill cell) {
	if start >= cols {
		return
	}
	l.split(start, fill)
	if end >= cols {
		l.store(start, cols)
		l.cells, l.rest = l.cells[:start], fill
		return
	}
	l.split(end, fill)
	fillCells(l.span(start, end, cols), fill)
}

func (l *line) eraseUnprotected(start, end, cols int, fill cell) {
	end = min(end, cols)
	l.store(end, cols)
	for x := start; x < end; x++ {
		if l.cells[x].bg&protected == 0 {
			l.split(x, fill)
			l.split(x+1, fill)
			l.cells[x] = fill
		}
	}
}

func (l *line) insert(x, n, cols int, fill cell) {
	if n >= cols-x {
		l.erase(x, cols, cols, fill)
		return
	}
	l.split(x, fill)
	l.split(cols-n, fill)
	l.store(min(max(len(l.cells), x)+n, cols), cols)
	copy(l.cells[x+n:], l.cells[x:])
	fillCells(l.cells[x:x+n], fill)
}

func (l *line) delete(x, n, cols int, fill cell) {
	if n >= cols-x {
		l.erase(x, cols, cols, fill)
		return
	}
	l.split(x, fill)
	l.split(x+n, fill)
	if l.rest == fill {
		l.store(x+n, cols)
	} else {
		l.store(cols, cols)
	}
	kept := copy(l.cells[x:], l.cells[x+n:])
	l.cells, l.rest = l.cells[:x+kept], fill
}

// marksOf returns the combining characters of c, one of the line's cells.
func (l *line) marksOf(c cell) []byte {
	if i := c.text >> charBits; i > 0 {
		return l.marks[i-1].bytes()
	}
	return nil
}

func (l *line) addMark(x int, r rune, cols int) {
	if l.cells[x].text>>charBits == 0 {
		if len(l.marks) > cols+cols/4 {
			l.dropUnusedMarks()
		}
		l.marks = append(l.marks, marks{})
		l.cells[x].text |= uint32(len(l.marks)) << charBits
	}
	m := &l.marks[l.cells[x].text>>charBits-1]
	if used := len(m.bytes()); used+utf8.RuneLen(r) <= len(m) {
		utf8.EncodeRune(m[used:], r)
	}
}

func (l *line) dropUnusedMarks() {
	var used []marks
	for x, c := range l.cells {
		if i := c.text >> charBits; i > 0 {
			used = append(used, l.marks[i-1])
			l.cells[x].text = c.text&charMask | uint32(len(used))<<charBits
		}
	}
	l.marks = used
}
