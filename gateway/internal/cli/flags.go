package cli

import (
	"strings"
	"unicode"

	"github.com/berth-sh/berth/protocol"
)

// TrimPasted removes what copying and text editors leave around a value.
func TrimPasted(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' })
}

// durationFlag reads a duration as the API does. Its value is nil until given.
type durationFlag struct{ value *protocol.Duration }

func (f *durationFlag) Type() string { return "duration" }

func (f *durationFlag) String() string {
	if f.value == nil {
		return ""
	}
	return f.value.String()
}

func (f *durationFlag) Set(text string) error {
	d, err := protocol.ParseDuration(text)
	f.value = &d
	return err
}

// parsePairs reads the values of a repeated KEY=VALUE flag. Values are kept exactly.
func parsePairs(flag string, pairs []string) (map[string]string, error) {
	parsed := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if key = TrimPasted(key); !ok || key == "" {
			return nil, usageErrorf("--%s takes KEY=VALUE, not %.40q", flag, pair)
		}
		parsed[key] = value
	}
	return parsed, nil
}
