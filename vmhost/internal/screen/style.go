package screen

import "strconv"

// A style is three colours, each with attributes in its spare high bits.
// The zero style is the default.
type style struct {
	fg, bg, underline uint32
}

// A colour is a kind and a 24-bit value. Kind 0 is the default colour.
const (
	color16   = 1 << 24
	color256  = 2 << 24
	colorRGB  = 3 << 24
	colorKind = 3 << 24
	colorMask = 1<<26 - 1
)

// Attributes kept in fg.
const (
	bold = 1 << (26 + iota)
	dim
	italic
	blink
	inverse
	invisible
)

// Attributes kept in bg.
const (
	struck = 1 << (26 + iota)
	overlined
	protected
)

// underlineShift places the kind of underline, from 0 (none) to 5 (dashed).
const underlineShift = 26

// erased is the cell that erasing leaves: it has only the background colour.
func (st style) erased() cell { return cell{style: style{bg: st.bg & colorMask}} }

func setColor(field *uint32, color uint32) { *field = *field&^colorMask | color }

func (st *style) setUnderline(kind int) {
	if kind < 0 || kind > 5 {
		kind = 1
	}
	st.underline = st.underline&colorMask | uint32(kind)<<underlineShift
}

// attributes gives, for each SGR code that sets or clears attributes, their bits.
var attributes = [...]struct{ set, clear style }{
	1:  {set: style{fg: bold}},
	2:  {set: style{fg: dim}},
	3:  {set: style{fg: italic}},
	5:  {set: style{fg: blink}},
	7:  {set: style{fg: inverse}},
	8:  {set: style{fg: invisible}},
	9:  {set: style{bg: struck}},
	22: {clear: style{fg: bold | dim}},
	23: {clear: style{fg: italic}},
	25: {clear: style{fg: blink}},
	27: {clear: style{fg: inverse}},
	28: {clear: style{fg: invisible}},
	29: {clear: style{bg: struck}},
	39: {clear: style{fg: colorMask}},
	49: {clear: style{bg: colorMask}},
	53: {set: style{bg: overlined}},
	55: {clear: style{bg: overlined}},
}

// apply carries out an SGR sequence.
func (st *style) apply(p *params) {
	for i := 0; i < p.count; i++ {
		switch code := uint32(p.values[i]); {
		case code == 0:
			*st = style{}
		case code == 4 && len(p.subsOf(i)) > 0:
			st.setUnderline(p.subsOf(i)[0])
		case code == 4:
			st.setUnderline(1)
		case code == 21:
			st.setUnderline(2)
		case code == 24:
			st.setUnderline(0)
		case code >= 30 && code <= 37:
			setColor(&st.fg, color16|(code-30))
		case code >= 40 && code <= 47:
			setColor(&st.bg, color16|(code-40))
		case code >= 90 && code <= 97:
			setColor(&st.fg, color16|(code-90+8))
		case code >= 100 && code <= 107:
			setColor(&st.bg, color16|(code-100+8))
		case code == 38:
			i = readColor(&st.fg, p, i)
		case code == 48:
			i = readColor(&st.bg, p, i)
		case code == 58:
			i = readColor(&st.underline, p, i)
		case code == 59:
			setColor(&st.underline, 0)
		case code < uint32(len(attributes)):
			a := &attributes[code]
			st.fg = st.fg&^a.clear.fg | a.set.fg
			st.bg = st.bg&^a.clear.bg | a.set.bg
		}
	}
}

// readColor sets field from the colour that parameter i introduces, and returns
// the index of its last parameter. Only the colon form of RGB names a colour space.
func readColor(field *uint32, p *params, i int) int {
	args := make([]int, 0, 8) // kind, colour space, then an index or red, green and blue
	for {
		if subs := p.subsOf(i); len(subs) > 0 {
			for _, sub := range subs[:min(len(subs), 5)] {
				if len(args) == 1 && args[0] == 5 {
					args = append(args, 0)
				}
				args = append(args, max(sub, 0))
			}
			break
		}
		if len(args) == 1 {
			args = append(args, 0)
		}
		if len(args) == 5 || len(args) == 3 && args[0] == 5 || i+1 == p.count {
			break
		}
		i++
		args = append(args, p.values[i])
	}
	var a [5]int
	copy(a[:], args)
	switch a[0] {
	case 2:
		setColor(field, colorRGB|uint32(a[2]&0xff<<16|a[3]&0xff<<8|a[4]&0xff))
	case 5:
		setColor(field, color256|uint32(a[2]&0xff))
	}
	return i
}

// appendChange appends the sequences that turn the pen from one style to another.
func appendChange(out []byte, from, to style) []byte {
	if from == to {
		return out
	}
	out = append(out, "\x1b["...)
	empty := len(out)
	if to == (style{}) {
		return append(out, 'm')
	}
	// xterm.js reads SGR 59 as white, so only a reset clears an underline's colour.
	lostColor := from.underline&colorMask != 0 && to.underline&colorMask == 0
	if lostColor || (from.fg&^to.fg|from.bg&^to.bg)&^colorMask != 0 {
		out = append(out, "0;"...)
		from = style{}
	}
	if added := (style{fg: to.fg &^ from.fg, bg: to.bg &^ from.bg}); (added.fg|added.bg)&^colorMask != 0 {
		for code, a := range &attributes {
			if added.fg&a.set.fg|added.bg&a.set.bg != 0 {
				out = appendParam(out, uint32(code))
			}
		}
	}
	switch kind := to.underline >> underlineShift; kind {
	case from.underline >> underlineShift:
	case 0:
		out = append(out, "24;"...)
	case 1:
		out = append(out, "4;"...)
	default:
		out = appendParam(append(out, "4:"...), kind)
	}
	out = appendColor(out, 30, from.fg, to.fg)
	out = appendColor(out, 40, from.bg, to.bg)
	out = appendColor(out, 50, from.underline, to.underline)
	if len(out) == empty {
		out = out[:empty-len("\x1b[")]
	} else {
		out[len(out)-1] = 'm'
	}
	if to.bg&^from.bg&protected != 0 {
		out = append(out, "\x1b[1\"q"...)
	}
	return out
}

func appendColor(out []byte, base, from, to uint32) []byte {
	if (from^to)&colorMask == 0 {
		return out
	}
	red, green, low := to>>16&0xff, to>>8&0xff, to&0xff
	switch to & colorKind {
	case color16:
		return appendParam(out, base+low%8+low/8*60)
	case color256:
		return appendParam(out, base+8, 5, low)
	case colorRGB:
		return appendParam(out, base+8, 2, red, green, low)
	}
	return appendParam(out, base+9)
}

func appendParam(out []byte, values ...uint32) []byte {
	for _, v := range values {
		out = append(strconv.AppendUint(out, uint64(v), 10), ';')
	}
	return out
}
