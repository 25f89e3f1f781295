package terminal

import (
	"bytes"
	"strings"
)

// maxSequenceBytes bounds how much of one escape sequence is remembered or held back.
const maxSequenceBytes = 4096

type escapeState int

const (
	inText escapeState = iota
	inCharacter
	inEscape
	inCSI
	inString // OSC, DCS, SOS, PM or APC
	inStringEscape
)

// escapeTracker follows a terminal's output just far enough to know where one
// sequence ends, and the state that cannot be undone blindly.
type escapeTracker struct {
	state    escapeState
	missing  int    // bytes of a UTF-8 character
	sequence []byte // what has followed ESC

	alternateScreen bool
	title           string
	pushedTitles    int
}

// feed returns the length of the longest prefix of data after which nothing is unfinished.
func (t *escapeTracker) feed(data []byte) (whole int) {
	for i, b := range data {
		t.step(b)
		if t.state == inText {
			whole = i + 1
		}
	}
	return whole
}

func (t *escapeTracker) step(b byte) {
	const bell, cancel, substitute, escape = 0x07, 0x18, 0x1a, 0x1b
	switch {
	case b == cancel || b == substitute:
		t.state = inText
	case t.state == inStringEscape:
		t.endString()
		t.beginSequence()
		t.step(b)
	case b == escape && t.state == inString:
		t.state = inStringEscape
	case b == escape:
		t.beginSequence()
	case t.state == inText || t.state == inCharacter:
		t.stepText(b)
	case t.state == inString && b == bell && t.sequence[0] == ']':
		t.endString()
		t.state = inText
	case b >= ' ':
		if len(t.sequence) < maxSequenceBytes {
			t.sequence = append(t.sequence, b)
		}
		t.stepSequence(b)
	}
}

func (t *escapeTracker) beginSequence() {
	t.state = inEscape
	t.sequence = t.sequence[:0]
}

func (t *escapeTracker) stepText(b byte) {
	switch {
	case b >= 0xf0:
		t.missing = 3
	case b >= 0xe0:
		t.missing = 2
	case b >= 0xc0:
		t.missing = 1
	case b >= 0x80 && t.state == inCharacter:
		t.missing--
	default:
		t.missing = 0
	}
	t.state = inText
	if t.missing > 0 {
		t.state = inCharacter
	}
}

func (t *escapeTracker) stepSequence(b byte) {
	first := t.state == inEscape && len(t.sequence) == 1
	switch {
	case first && b == '[':
		t.state = inCSI
	case first && strings.IndexByte("]PX^_", b) >= 0:
		t.state = inString
	case first && b == 'c':
		t.state = inText
		t.alternateScreen = false
	case t.state == inEscape && b >= '0':
		t.state = inText
	case t.state == inCSI && b >= '@':
		t.state = inText
		t.endCSI(b)
	}
}

func (t *escapeTracker) endCSI(final byte) {
	parameters := t.sequence[1 : len(t.sequence)-1]
	modes, private := bytes.CutPrefix(parameters, []byte("?"))
	switch {
	case private && (final == 'h' || final == 'l'):
		for mode := range strings.SplitSeq(string(modes), ";") {
			if mode == "47" || mode == "1047" || mode == "1049" {
				t.alternateScreen = final == 'h'
			}
		}
	case final == 't' && bytes.HasPrefix(parameters, []byte("22")):
		t.pushedTitles = min(t.pushedTitles+1, titleStackDepth)
	case final == 't' && bytes.HasPrefix(parameters, []byte("23")):
		t.pushedTitles = max(t.pushedTitles-1, 0)
	}
}

func (t *escapeTracker) endString() {
	if kind, text, _ := bytes.Cut(t.sequence, []byte(";")); string(kind) == "]0" || string(kind) == "]2" {
		t.title = string(text)
	}
}
