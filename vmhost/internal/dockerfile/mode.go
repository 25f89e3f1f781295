package dockerfile

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Mode returns a file's new permissions.
type Mode func(old uint16, isFolder bool) uint16

var (
	modeClause = regexp.MustCompile(`^([ugoa]*)((?:[-+=](?:[ugo]|[rwxXst]*))+)$`)
	modeAction = regexp.MustCompile(`[-+=][^-+=]*`)

	modeClasses = map[rune]uint16{'u': 0o4700, 'g': 0o2070, 'o': 0o1007, 'a': 0o7777}
	modeLetters = map[rune]uint16{'r': 0o444, 'w': 0o222, 'x': 0o111, 's': 0o6000, 't': 0o1000}
)

// ParseMode reads a mode as chmod does with a umask of zero: in octal, or as in "u=rwX,go-w". No text is nil.
func ParseMode(text string) (Mode, error) {
	if text == "" {
		return nil, nil
	}
	if octal, err := strconv.ParseUint(text, 8, 12); err == nil {
		return func(uint16, bool) uint16 { return uint16(octal) }, nil
	}
	var changes []modeChange
	for clause := range strings.SplitSeq(text, ",") {
		parts := modeClause.FindStringSubmatch(clause)
		if parts == nil {
			return nil, fmt.Errorf(`the mode %.40q is neither octal, up to 7777, nor like "u=rwX,go=rX"`, text)
		}
		var who uint16
		for _, class := range parts[1] {
			who |= modeClasses[class]
		}
		if who == 0 {
			who = modeClasses['a']
		}
		for _, action := range modeAction.FindAllString(parts[2], -1) {
			changes = append(changes, modeChange{who, action[0], action[1:]})
		}
	}
	return func(mode uint16, isFolder bool) uint16 {
		for _, change := range changes {
			mode = change.apply(mode, isFolder)
		}
		return mode
	}, nil
}

type modeChange struct {
	who      uint16
	operator byte
	letters  string
}

func (c modeChange) apply(mode uint16, isFolder bool) uint16 {
	var bits uint16
	for _, letter := range c.letters {
		bits |= modeLetters[letter]
		if letter == 'X' && (isFolder || mode&0o111 != 0) {
			bits |= 0o111
		}
		if class := strings.IndexRune("ogu", letter); class >= 0 {
			bits |= mode >> (3 * class) & 7 * 0o111
		}
	}
	bits &= c.who
	switch c.operator {
	case '+':
		return mode | bits
	case '-':
		return mode &^ bits
	}
	return mode&^c.who | bits
}
