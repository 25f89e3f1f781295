package screen

import "slices"

func (b *buffer) resize(cols, rows int) {
	if b.lines == nil {
		b.rows = rows
	} else {
		b.setRows(rows)
		b.setCols(cols)
	}
	b.cols = cols
	b.storage = nil
	b.x = min(b.x, cols-1)
	b.top, b.bottom = 0, rows-1
	b.saved.x = min(b.saved.x, cols-1)
	b.saved.line = min(b.saved.line, b.scrollback+rows-1)

	clear(b.tabs[cols:])
	last := cols - 1
	for last > 0 && !b.tabs[last] {
		last--
	}
	for x := last; x < cols; x += 8 {
		b.tabs[x] = true
	}
}

// setRows adds or removes rows at the bottom, or at the top when the cursor is on the last one.
func (b *buffer) setRows(rows int) {
	for ; b.rows < rows; b.rows++ {
		if b.base() > 0 && b.y == b.rows-1 {
			b.y++
		} else {
			b.lines = append(b.lines, &line{})
		}
	}
	for ; b.rows > rows; b.rows-- {
		if b.y == b.rows-1 {
			b.y--
		} else {
			b.lines = slices.Delete(b.lines, len(b.lines)-1, len(b.lines))
		}
	}
	if excess := b.base() - b.scrollback; excess > 0 {
		b.dropOldest(excess)
		b.saved.line = max(b.saved.line-excess, 0)
	}
}

func (b *buffer) setCols(cols int) {
	if cols > b.cols {
		for _, l := range b.lines {
			if l.rest != (cell{}) {
				l.erase(b.cols, cols, cols, cell{})
			}
		}
		if b.scrollback > 0 {
			b.widen(cols)
		}
	} else if cols < b.cols {
		if b.scrollback > 0 {
			b.narrow(cols)
		}
		for _, l := range b.lines {
			l.split(cols, cell{style: l.at(cols).style})
			l.cells = slices.Clone(l.cells[:min(len(l.cells), cols)])
			l.dropUnusedMarks()
		}
	}
}

// widen joins wrapped lines, and pulls scrollback down into the rows that this frees.
func (b *buffer) widen(cols int) {
	var lines []*line
	for start, end := 0, 0; start < len(b.lines); start = end {
		for end++; end < len(b.lines) && b.lines[end].wrapped; {
			end++
		}
		paragraph := b.lines[start:end]
		if cursor := b.base() + b.y; len(paragraph) > 1 && (cursor < start || cursor >= end) {
			paragraph = rewrap(paragraph, b.cols, cols, len(paragraph))
			for n := len(paragraph); n > 1 && paragraph[n-1].length(cols) == 0; n-- {
				paragraph = paragraph[:n-1]
			}
		}
		lines = append(lines, paragraph...)
	}
	b.saved.line = max(b.saved.line-(len(b.lines)-len(lines)), 0)
	for len(lines) < b.rows {
		lines = append(lines, &line{})
		b.y = max(b.y-1, 0)
	}
	b.lines = lines
}

// narrow wraps lines that no longer fit, from the bottom up. Until there is
// scrollback, each new line moves the cursor down and pushes the last row off.
func (b *buffer) narrow(cols int) {
	limit := b.scrollback + b.rows
	base, pushedOff := b.base(), 0
	var reversed []*line
	for start, end := 0, len(b.lines); end > 0 && len(reversed) < limit+b.rows; end = start {
		for start = end - 1; start > 0 && b.lines[start].wrapped; {
			start--
		}
		paragraph := b.lines[start:end]
		fits := len(paragraph) == 1 && paragraph[0].length(b.cols) <= cols
		if cursor := base + b.y; !fits && (cursor < start || cursor >= end) {
			paragraph = rewrap(paragraph, b.cols, cols, limit+b.rows)
			added := max(len(paragraph)-(end-start), 0)
			moved := 0
			if base == 0 {
				moved = min(added, b.rows-1-b.y)
			}
			b.y, pushedOff = b.y+moved, pushedOff+moved
			base = min(base+added-moved, b.scrollback)
			b.saved.line = min(b.saved.line+added, base+b.rows-1)
		}
		for _, l := range slices.Backward(paragraph) {
			reversed = append(reversed, l)
		}
	}
	b.lines = slices.Clone(reversed[pushedOff:min(len(reversed), pushedOff+limit)])
	slices.Reverse(b.lines)
	for len(b.lines) < b.rows {
		b.lines = append(b.lines, &line{})
	}
}

// rewrap lays a paragraph's text out at a new width, and returns at most its last limit lines.
func rewrap(paragraph []*line, oldCols, cols, limit int) []*line {
	lines := []*line{{wrapped: paragraph[0].wrapped}}
	for i, from := range paragraph {
		length := oldCols
		if i == len(paragraph)-1 {
			length = from.length(oldCols)
		} else if from.at(oldCols-1).empty() && paragraph[i+1].at(1).text == rightHalf {
			length-- // only padding, before a wide character that did not fit
		}
		for x := range length {
			to, c := lines[len(lines)-1], from.at(x)
			if n := len(to.cells); n == cols || n == cols-1 && from.at(x+1).text == rightHalf {
				to = &line{wrapped: true}
				lines = append(lines[max(len(lines)+1-limit, 0):], to)
			}
			n := len(to.cells)
			to.span(n, n+1, cols)[0] = cell{c.text & charMask, c.style}
			for _, r := range string(from.marksOf(c)) {
				to.addMark(n, r, cols)
			}
		}
	}
	if cols < oldCols && len(lines) == len(paragraph) {
		// xterm.js rewraps in place, so the last line keeps the background after its text.
		old, last := paragraph[len(lines)-1], lines[len(lines)-1]
		for x := len(last.cells) + 1; x < cols; x++ {
			last.span(x, x+1, cols)[0] = cell{style: old.at(x).style}
		}
	}
	return lines
}
