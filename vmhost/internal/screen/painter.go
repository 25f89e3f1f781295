package screen

import (
	"fmt"
	"strconv"
	"unicode/utf8"
)

// detail says how much of each cell a repaint keeps.
type detail int

const (
	fullDetail detail = iota
	noStyles
	noMarks // at most four bytes a cell, so both screens fit at any size
)

// wideFiller is printed for the side effects of a wide character, and then erased.
const wideFiller = "\u3000"

// separator sets an unassigned mode. Like any sequence, it keeps a mark from joining the character before it.
const separator = "\x1b[25h"

// A painter writes lines to a terminal that has been reset, and tracks its pen and column.
type painter struct {
	out    []byte
	cols   int
	detail detail
	pen    style
	x      int
}

func (p *painter) write(s string) { p.out = append(p.out, s...) }

func (p *painter) csi(n int, final string) {
	p.write("\x1b[")
	if n != 1 {
		p.out = strconv.AppendInt(p.out, int64(n), 10)
	}
	p.write(final)
}

func (p *painter) setPen(pen style) {
	p.out = appendChange(p.out, p.pen, pen)
	p.pen = pen
}

func (p *painter) moveTo(x, y int) {
	p.out = fmt.Appendf(p.out, "\x1b[%d;%dH", y+1, x+1)
	p.x = x
}

func (p *painter) moveToColumn(x int) {
	switch {
	case x == p.x:
	case x == 0:
		p.write("\r")
	case x > p.x:
		p.csi(x-p.x, "C")
	default:
		p.csi(x+1, "G")
	}
	p.x = x
}

// cell returns a cell as far as the painter's detail keeps it.
func (p *painter) cell(l *line, x int) cell {
	c := l.at(x)
	if p.detail >= noStyles {
		c.style = style{}
	}
	if p.detail >= noMarks {
		c.text &= charMask
		if isMark(c) {
			c.text = 0
		}
	}
	return c
}

// isMark reports whether c is a combining character with nothing to combine with.
func isMark(c cell) bool { return !c.empty() && runeWidth(c.char()) == 0 }

// isRemnant reports whether c is empty but has a style that erasing cannot give.
// Such cells are left by wide characters that were half overwritten or did not fit.
func isRemnant(c cell) bool { return c.empty() && c != c.erased() }

// char prints the character at column x, where the cursor must be.
func (p *painter) char(l *line, x int) {
	c := p.cell(l, x)
	if isMark(c) && c.style == p.pen {
		p.write(separator)
	}
	p.setPen(c.style)
	p.out = append(utf8.AppendRune(p.out, c.char()), l.marksOf(c)...)
	p.x = x + max(runeWidth(c.char()), 1)
}

func (p *painter) erase(x, n int, background style) {
	p.moveToColumn(x)
	p.setPen(background)
	p.csi(n, "X")
}

// lines paints from the top left of a blank screen, and lets the terminal scroll.
// It returns where in the output each line ends.
func (p *painter) lines(lines []*line, rows int) []int {
	if lines[0].wrapped {
		// Its start is gone. Wrap into a new last row, and move that row to the top.
		p.moveTo(p.cols-1, rows-1)
		p.write("  \r\x1b[X\x1b[3J")
		if rows > 1 {
			p.csi(rows-1, "S")
		}
		p.moveTo(0, 0)
	}
	ends := make([]int, len(lines))
	for i, l := range lines {
		continued := i+1 < len(lines) && lines[i+1].wrapped
		end := p.cols
		if continued && p.cell(l, end-1).empty() {
			end-- // wrapInto paints it
		}
		tinted := false
		if i > 0 && l.wrapped {
			tinted = p.wrapInto(lines[i-1], l, end)
		} else if i > 0 {
			p.setPen(style{})
			p.write("\r\n")
			p.x = 0
		}
		p.line(l, end, tinted)
		ends[i] = len(p.out)
	}
	p.setPen(style{})
	return ends
}

// wrapInto makes the terminal wrap from the line above into l, of which end
// columns are to be painted. It reports whether l may start out with a background.
func (p *painter) wrapInto(above, l *line, end int) (tinted bool) {
	last, first := p.cell(above, p.cols-1), p.cell(l, 0)
	wrapsItself := !first.empty() && !isMark(first) && !p.endsInRemnant(l, end)
	filler := " "
	if last.empty() {
		// Only a wide character wraps before the last column, which it blanks with its own style.
		p.moveToColumn(p.cols - 1)
		p.setPen(last.style)
		filler = wideFiller
		wrapsItself = wrapsItself && l.at(1).text == rightHalf && first.style == last.style
	}
	if wrapsItself {
		p.x = 0
		return first.erased() != cell{}
	}
	p.write(filler + "\r")
	p.x = 0
	p.erase(0, p.cols, style{})
	return false
}

func (p *painter) endsInRemnant(l *line, end int) bool {
	return isRemnant(p.cell(l, end-1)) && end == p.cols
}

// line paints the first end columns of l on the cursor's row.
func (p *painter) line(l *line, end int, tinted bool) {
	if p.endsInRemnant(l, end) {
		// Painting a remnant spoils a neighbour. At the edge that must be the left one, so these go first.
		for ; end > 1 && isRemnant(p.cell(l, end-1)); end-- {
			p.remnant(end-2, end-2, p.cell(l, end-1).style)
		}
	}
	for x := 0; x < end; {
		switch c := p.cell(l, x); {
		case c.text-' ' < del-' ' && c.style == p.pen && x == p.x: // most cells, so spared the general path
			p.out = append(p.out, byte(c.text))
			x++
			p.x = x
		case isRemnant(c):
			p.remnant(x, x+1, c.style)
			x++
		case c.empty():
			start := x
			for x < end && p.cell(l, x) == c {
				x++
				if x > len(l.cells) {
					x = end
				}
			}
			if tinted || c != (cell{}) {
				p.erase(start, x-start, c.style)
			}
		default:
			p.moveToColumn(x)
			p.char(l, x)
			x = p.x
		}
	}
}

// normalizeRemnants erases the first cell of each line that holds only remnants, as it has no neighbour to spoil.
func (b *buffer) normalizeRemnants() {
	for i, l := range b.lines {
		x := 0
		for x < b.cols && isRemnant(l.at(x)) {
			x++
		}
		if continued := i+1 < len(b.lines) && b.lines[i+1].wrapped; x == b.cols && !continued {
			l.erase(0, 1, b.cols, l.at(0).erased())
		}
	}
}

// remnant prints a wide character at x and clears one half, so that the other is left with the pen.
func (p *painter) remnant(x, cleared int, pen style) {
	p.moveToColumn(x)
	p.setPen(pen)
	p.write(wideFiller)
	p.x += 2
	p.moveToColumn(cleared)
	p.write(" ")
	p.x++
	p.erase(cleared, 1, style{})
}
