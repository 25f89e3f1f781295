package screen

import (
	"slices"

	"github.com/berth-sh/berth/protocol"
)

// A buffer is the normal or the alternate screen.
type buffer struct {
	cols, rows  int
	scrollback  int     // how many lines may be kept above the screen
	lines       []*line // the scrollback, then the screen
	storage     []*line // what lines slides along as it scrolls, so that a flood allocates nothing
	x, y        int     // the cursor; x is cols while a wrap is pending
	top, bottom int     // the scroll region, both rows included
	tabs        tabStops
	saved       savedCursor
}

type savedCursor struct {
	x       int
	line    int // an index into lines, as in xterm.js, rather than a row
	pen     style
	charset charset
}

type tabStops [protocol.MaxCols]bool

var defaultTabs = func() (tabs tabStops) {
	for x := 0; x < len(tabs); x += 8 {
		tabs[x] = true
	}
	return tabs
}()

// base is the index in lines of the screen's first row.
func (b *buffer) base() int { return len(b.lines) - b.rows }

func (b *buffer) row(y int) *line { return b.lines[b.base()+y] }

// reset starts the buffer afresh, keeping only its saved cursor.
func (b *buffer) reset(fill cell) {
	if b.lines == nil {
		b.lines = make([]*line, b.rows)
		for y := range b.lines {
			b.lines[y] = &line{}
		}
	}
	b.dropOldest(b.base())
	for _, l := range b.lines {
		l.reset(fill)
	}
	b.x, b.y, b.top, b.bottom = 0, 0, 0, b.rows-1
	b.tabs = defaultTabs
	clear(b.tabs[b.cols:])
}

func (b *buffer) dropOldest(n int) {
	clear(b.lines[:n])
	b.lines = b.lines[n:]
}

// scroll moves the region up by a line, into the scrollback if it starts at the top.
func (b *buffer) scroll(fill cell) {
	if b.top > 0 || b.scrollback == 0 {
		b.shiftUp(b.top, 1, fill)
		return
	}
	var fresh *line
	if b.base() < b.scrollback {
		fresh = &line{}
	} else {
		fresh, b.lines = b.lines[0], b.lines[1:]
	}
	fresh.reset(fill)
	if len(b.lines) == cap(b.lines) {
		b.slideBack()
	}
	if below := b.rows - 1 - b.bottom; below > 0 {
		b.lines = slices.Insert(b.lines, len(b.lines)-below, fresh)
	} else {
		b.lines = append(b.lines, fresh)
	}
}

// slideBack moves lines to the start of a storage with room to spare.
func (b *buffer) slideBack() {
	if len(b.storage) < 2*len(b.lines) {
		b.storage = make([]*line, 3*len(b.lines))
	}
	n := copy(b.storage, b.lines)
	clear(b.storage[n:])
	b.lines = b.storage[:n]
}

// shiftUp deletes n rows at y, and adds as many at the bottom of the region.
func (b *buffer) shiftUp(y, n int, fill cell) {
	rows := b.lines[b.base()+y : b.base()+b.bottom+1]
	n = min(n, len(rows))
	for _, l := range rows[:n] {
		l.reset(fill)
	}
	rotate(rows, n)
}

// shiftDown adds n rows at y, and deletes as many at the bottom of the region.
func (b *buffer) shiftDown(y, n int, fill cell) {
	rows := b.lines[b.base()+y : b.base()+b.bottom+1]
	kept := max(len(rows)-n, 0)
	for _, l := range rows[kept:] {
		l.reset(fill)
	}
	rotate(rows, kept)
}

// rotate moves the first n lines to the end.
func rotate(lines []*line, n int) {
	if n == 1 {
		first := lines[0]
		lines[copy(lines, lines[1:])] = first
		return
	}
	slices.Reverse(lines[:n])
	slices.Reverse(lines[n:])
	slices.Reverse(lines)
}

// tab moves the cursor over n tab stops, in the direction 1 or -1.
func (b *buffer) tab(n, direction int) {
	if b.x == b.cols {
		return
	}
	for n > 0 && b.x+direction >= 0 && b.x+direction < b.cols {
		b.x += direction
		if b.tabs[b.x] {
			n--
		}
	}
}

func (b *buffer) setTab(on bool) {
	if b.x < b.cols {
		b.tabs[b.x] = on
	}
}

func (b *buffer) inRegion() bool { return b.y >= b.top && b.y <= b.bottom }
