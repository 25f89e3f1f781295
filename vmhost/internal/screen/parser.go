package screen

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"
)

const (
	bel       = 0x07
	can       = 0x18
	sub       = 0x1a
	esc       = 0x1b
	del       = 0x7f
	stringEnd = 0x9c
)

type parserState uint8

const (
	ground parserState = iota
	inEscape
	inCSI
	inBadCSI
	inOSC
	inDCSHeader
	inDCS
	inOtherString // SOS, PM or APC
)

// unknownIntermediate stands for several intermediate bytes, which no sequence that we act on has.
const unknownIntermediate = '/'

// parser holds the unfinished sequence and character, in bounded space.
type parser struct {
	state        parserState
	prefix       byte
	intermediate byte
	params       params
	osc          []byte

	partial    [utf8.UTFMax]byte
	partialLen int
}

func (s *Screen) parse(data []byte) {
	p := &s.parser
	for i := 0; i < len(data); {
		b := data[i]
		if b >= utf8.RuneSelf {
			r, size := p.decode(data[i:])
			if r >= 0 {
				s.advance(r)
			}
			i += size
			continue
		}
		p.partialLen = 0
		switch {
		case p.state != ground || b == esc || b == del:
			s.advance(rune(b))
			i++
		case b < ' ':
			s.execute(rune(b))
			i++
		default:
			start := i
			for i++; i < len(data) && data[i]-' ' < del-' '; {
				i++
			}
			s.printASCII(data[start:i])
		}
	}
}

// decode consumes bytes outside ASCII, and returns -1 unless they complete a
// character. Like xterm.js it drops malformed UTF-8 and byte-order marks.
func (p *parser) decode(data []byte) (r rune, size int) {
	if utf8.RuneStart(data[0]) {
		p.partialLen = 0
	}
	r, size = utf8.DecodeRune(data)
	if size == 1 {
		p.partial[p.partialLen] = data[0]
		p.partialLen++
		partial := p.partial[:p.partialLen]
		if !utf8.FullRune(partial) {
			return -1, 1
		}
		p.partialLen = 0
		var n int
		r, n = utf8.DecodeRune(partial)
		if n == 1 {
			return -1, 1
		}
	}
	if r == '\ufeff' {
		return -1, size
	}
	return r, size
}

func (s *Screen) advance(r rune) {
	p := &s.parser
	if r == esc || r == can || r == sub || r >= 0x80 && r < 0xa0 {
		s.interrupt(r)
		return
	}
	switch p.state {
	case ground:
		if r != del {
			s.print(r)
		}
	case inEscape, inCSI, inBadCSI:
		s.advanceSequence(r)
	case inOSC:
		if r == bel {
			s.finishOSC()
		} else if r >= ' ' && len(p.osc) < maxOSCBytes {
			p.osc = utf8.AppendRune(p.osc, r)
		}
	case inDCSHeader, inOtherString:
		if r > del {
			p.state = ground
		} else if p.state == inDCSHeader && r >= '@' && r < del {
			p.state = inDCS
		}
	}
}

// interrupt handles the controls that end whatever sequence is under way.
func (s *Screen) interrupt(r rune) {
	p := &s.parser
	if p.state == inOSC && (r == esc || r == stringEnd) {
		s.finishOSC()
	}
	p.state, p.intermediate = ground, 0
	switch {
	case r == esc:
		p.state = inEscape
	case r == stringEnd:
	case r < ' ' || !p.introduce(byte(r-0x40)):
		s.execute(r)
	}
}

// introduce starts the sequence that b opens after an escape, if it opens one.
func (p *parser) introduce(b byte) bool {
	switch b {
	case '[':
		p.state, p.prefix = inCSI, 0
		p.params.reset()
	case ']':
		p.state, p.osc = inOSC, p.osc[:0]
	case 'P':
		p.state = inDCSHeader
	case 'X', '^', '_':
		p.state = inOtherString
	default:
		return false
	}
	return true
}

func (s *Screen) advanceSequence(r rune) {
	p, b := &s.parser, byte(r)
	switch {
	case r < ' ':
		s.execute(r)
	case p.state == inBadCSI:
		if r >= '@' && r < del {
			p.state = ground
		}
	case r == del:
	case r > del:
		p.state = ground
	case b < '0':
		if p.intermediate != 0 {
			b = unknownIntermediate
		}
		p.intermediate = b
	case p.state == inEscape:
		if p.intermediate != 0 || !p.introduce(b) {
			p.state = ground
			s.dispatchEscape(p.intermediate, b)
			s.lastWidth = 0
		}
	case b >= '@':
		p.state = ground
		s.dispatchCSI(b)
		s.lastWidth = 0
	case p.intermediate == 0 && b <= ';':
		p.params.add(b)
	case p.intermediate == 0 && p.prefix == 0 && !p.params.started:
		p.prefix = b
	default:
		p.state = inBadCSI
	}
}

func (s *Screen) finishOSC() {
	if command, text := splitOSC(s.parser.osc); command == 0 || command == 2 {
		s.title = string(text)
	}
	s.parser.state, s.lastWidth = ground, 0
}

// splitOSC returns the number that starts an OSC, or -1, and the text after it.
func splitOSC(osc []byte) (command int, text []byte) {
	digits, text, _ := bytes.Cut(osc, []byte(";"))
	command = -1
	for _, b := range digits {
		if b < '0' || b > '9' {
			return -1, nil
		}
		command = addDigit(command, b)
	}
	return command, text
}

// appendUnfinished appends bytes that put a parser in this one's state. A string
// that we do not keep is replaced by one that terminals swallow without effect.
func (p *parser) appendUnfinished(out []byte) []byte {
	switch p.state {
	case inEscape:
		out = append(out, esc)
	case inCSI:
		out = append(out, "\x1b["...)
		if p.prefix != 0 {
			out = append(out, p.prefix)
		}
		out = p.params.appendTo(out)
	case inBadCSI:
		out = append(out, "\x1b[0?"...)
	case inOSC:
		const clipboard = 52
		const unassigned = 99999
		command, _ := splitOSC(p.osc)
		overlong := len(p.osc) >= maxOSCBytes && command != 0 && command != 2
		if overlong || command == clipboard || command == unassigned {
			out = fmt.Appendf(out, "\x1b]%d;", unassigned)
		} else {
			out = append(append(out, "\x1b]"...), p.osc...)
		}
	case inDCSHeader:
		out = append(out, "\x1bP"...)
	case inDCS:
		out = append(out, "\x1bPz"...)
	case inOtherString:
		out = append(out, "\x1b^"...)
	}
	if p.intermediate != 0 && (p.state == inEscape || p.state == inCSI) {
		out = append(out, p.intermediate)
	}
	return append(out, p.partial[:p.partialLen]...)
}

// maxParams bounds the parameters of a sequence, and also its sub-parameters. Later ones are ignored.
const maxParams = 32

// params are the numbers of a CSI. An omitted parameter is 0, an omitted sub-parameter -1.
type params struct {
	values  [maxParams]int
	count   int
	subs    [maxParams]int
	subEnds [maxParams + 1]int // parameter i has subs[subEnds[i]:subEnds[i+1]]
	started bool
	inSub   bool
	excess  byte // the separator that went over the limit, while digits are ignored
}

func (p *params) reset() {
	p.count, p.values[0], p.subEnds[1] = 1, 0, 0
	p.started, p.inSub, p.excess = false, false, 0
}

func (p *params) subsOf(i int) []int { return p.subs[p.subEnds[i]:p.subEnds[i+1]] }

// positive returns parameter i, or 1 if it is omitted or zero.
func (p *params) positive(i int) int {
	if i >= p.count {
		return 1
	}
	return max(p.values[i], 1)
}

func (p *params) add(b byte) {
	p.started = true
	subs := p.subEnds[p.count]
	switch {
	case p.excess == ';':
	case b == ';' && p.count == maxParams, b == ':' && subs == maxParams:
		p.excess = b
	case b == ';':
		p.values[p.count] = 0
		p.count++
		p.subEnds[p.count], p.inSub, p.excess = subs, false, 0
	case b == ':':
		p.subs[subs], p.inSub = -1, true
		p.subEnds[p.count]++
	case p.excess != 0:
	case p.inSub:
		p.subs[subs-1] = addDigit(p.subs[subs-1], b)
	default:
		p.values[p.count-1] = addDigit(p.values[p.count-1], b)
	}
}

func addDigit(n int, digit byte) int {
	return int(min(int64(max(n, 0))*10+int64(digit-'0'), math.MaxInt32))
}

func (p *params) appendTo(out []byte) []byte {
	if !p.started {
		return out
	}
	for i, value := range p.values[:p.count] {
		if i > 0 {
			out = append(out, ';')
		}
		out = strconv.AppendInt(out, int64(value), 10)
		for _, value := range p.subsOf(i) {
			out = append(out, ':')
			if value >= 0 {
				out = strconv.AppendInt(out, int64(value), 10)
			}
		}
	}
	if p.excess != 0 {
		out = append(out, p.excess)
	}
	return out
}
