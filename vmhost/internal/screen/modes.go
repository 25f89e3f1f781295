package screen

// modes are the settings that a full reset returns to zero.
type modes struct {
	insert         bool
	origin         bool
	noWrap         bool
	reverseWrap    bool
	cursorKeys     bool
	keypad         bool
	focusEvents    bool
	bracketedPaste bool
	mouseTracking  int // the private mode that is on, or 0
	mouseEncoding  int // likewise
	cursorStyle    int // the parameter of DECSCUSR
}

func (s *Screen) setPrivateMode(mode int, final byte) {
	on := final == 'h'
	chosen := 0
	if on {
		chosen = mode
	}
	switch mode {
	case 1:
		s.modes.cursorKeys = on
	case 2:
		if on {
			s.charsets = charsets{slot: s.charsets.slot}
		}
	case 6:
		s.modes.origin = on
		s.moveTo(0, 0)
	case 7:
		s.modes.noWrap = !on
	case 12:
		s.cursorBlink = final
	case 25:
		s.cursorHidden = !on
	case 45:
		s.modes.reverseWrap = on
	case 66:
		s.modes.keypad = on
	case 9, 1000, 1002, 1003:
		s.modes.mouseTracking = chosen
	case 1004:
		s.modes.focusEvents = on
	case 1006, 1016:
		s.modes.mouseEncoding = chosen
	case 2004:
		s.modes.bracketedPaste = on
	case 47, 1047:
		s.useAlternate(on)
	case 1048, 1049:
		if on {
			s.saveCursor()
		}
		if mode == 1049 {
			s.useAlternate(on)
		}
		if !on {
			s.restoreCursor()
		}
	}
}

// useAlternate switches screens. The cursor keeps its place, and the alternate screen starts blank.
func (s *Screen) useAlternate(on bool) {
	x, y := s.x, s.y
	if !on {
		s.buffer = &s.normal
	} else if s.buffer != &s.alternate {
		s.buffer = &s.alternate
		s.alternate.reset(s.pen.erased())
	}
	s.x, s.y = x, y
}
