package screen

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
