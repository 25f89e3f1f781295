package mask

import (
	"slices"
	"strconv"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

// Set is the spellings of a session's secrets, by where they are looked for. The zero Set masks nothing.
type Set struct {
	// output has the values that the guest was given, also as a terminal prints them.
	output [][]byte
	// whole has the values that the guest may never have had, such as brokered ones. They are masked in
	// output only where they come whole. A guest can tell when its output is held back, so waiting for
	// the rest of one would let it guess the value a byte at a time.
	whole [][]byte
	// text has every value, also as Berth's own words may repeat it: quoted, or in lower case as a host name.
	text [][]byte
}

// NewSet masks the values that a guest was given, and those that were withheld from it.
func NewSet(given, withheld []string) Set {
	return Set{
		output: spell(given, onTerminal),
		whole:  spell(withheld, onTerminal),
		text:   spell(slices.Concat(given, withheld), onTerminal, quoted, strings.ToLower),
	}
}

func onTerminal(value string) string { return strings.ReplaceAll(value, "\n", "\r\n") }

func quoted(value string) string {
	text := strconv.Quote(value)
	return text[1 : len(text)-1]
}

// spell returns each value as it is, and in each of the ways.
func spell(values []string, ways ...func(string) string) (spellings [][]byte) {
	texts := map[string]bool{}
	for _, value := range values {
		if trimmed := strings.TrimSpace(value); len(trimmed) >= protocol.MinSecretBytes {
			value = trimmed // the space around it is no secret, and would be held back in vain
		}
		texts[value] = true
		for _, way := range ways {
			texts[way(value)] = true
		}
	}
	for text := range texts {
		spellings = append(spellings, []byte(text))
	}
	return spellings
}

// Write returns what a stream of output can pass on now.
func (s Set) Write(stream *Stream, data []byte) []byte {
	return Bytes(s.whole, stream.Write(s.output, data))
}

// Flush returns what the stream holds back.
func (s Set) Flush(stream *Stream) []byte { return Bytes(s.whole, stream.Flush(s.output)) }

// Text masks a message.
func (s Set) Text(text string) string { return Text(s.text, text) }
