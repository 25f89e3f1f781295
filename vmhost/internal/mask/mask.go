// Package mask hides secret values in streams and in text.
package mask

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/berth-sh/berth/protocol"
)

// Filler takes the place of each byte of a value, so that offsets hold.
const Filler = '*'

// Stream masks values however they are split between writes. The zero Stream is ready.
type Stream struct {
	held []byte // as written
	// Covered counts the bytes at the start of what is held, or is yet to be written, that
	// belong to a value found earlier. A new Stream that has it can be given the held bytes again.
	Covered int
}

// Write returns what can be passed on now. It holds back an end that may be the start of a value.
func (s *Stream) Write(values [][]byte, data []byte) []byte {
	if len(values) == 0 && len(s.held) == 0 && s.Covered == 0 {
		return data
	}
	text := slices.Concat(s.held, data)
	decided := len(text)
	for _, value := range values {
		decided = min(decided, undecided(text, value))
	}
	return s.pass(values, text, decided)
}

// Flush returns what is held back, when no more will come or it has waited long enough.
func (s *Stream) Flush(values [][]byte) []byte { return s.pass(values, s.held, len(s.held)) }

// Held returns how many of the bytes written have not been passed on.
func (s *Stream) Held() int { return len(s.held) }

// pass returns text up to end, with every value masked that starts before that.
func (s *Stream) pass(values [][]byte, text []byte, end int) []byte {
	masked := bytes.Clone(text[:end])
	fill(masked, 0, s.Covered)
	for _, value := range values {
		for from, filled := 0, 0; len(value) > 0; from++ {
			found := bytes.Index(text[from:], value)
			from += found
			if found < 0 || from >= end {
				break
			}
			fill(masked, max(from, filled), from+len(value))
			filled = from + len(value)
			s.Covered = max(s.Covered, filled)
		}
	}
	s.held = bytes.Clone(text[end:])
	s.Covered = max(0, s.Covered-end)
	return masked
}

func fill(text []byte, from, to int) {
	for i := from; i < min(to, len(text)); i++ {
		text[i] = Filler
	}
}

// undecided returns where the longest end of text begins that is a part of the start of value.
func undecided(text, value []byte) int {
	for from := max(0, len(text)-len(value)+1); from < len(text); from++ {
		if bytes.HasPrefix(value, text[from:]) {
			return from
		}
	}
	return len(text)
}

// Bytes returns data with every value masked that is whole in it.
func Bytes(values [][]byte, data []byte) []byte {
	if len(values) == 0 {
		return data
	}
	return new(Stream).pass(values, data, len(data))
}

func Text(values [][]byte, text string) string {
	if len(values) == 0 {
		return text
	}
	return string(Bytes(values, []byte(text)))
}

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
	// escaped has the values that the guest was given, also as a cell shows them: as JSON, HTML or a literal.
	escaped [][]byte
}

// NewSet masks the values that a guest was given, and those that were withheld from it.
func NewSet(given, withheld []string) Set {
	return Set{
		output: spell(given, onTerminal),
		whole:  spell(withheld, onTerminal),
		text:   spell(slices.Concat(given, withheld), onTerminal, quoted, strings.ToLower),

		escaped: slices.Concat(spellLines(given), spell(given,
			onTerminal, quoted, singleQuoted, backQuoted, asJSON, asASCIIJSON, inTable.Replace, inHTML.Replace)),
	}
}

// ForCells returns the set for what a cell prints and shows.
func (s Set) ForCells() Set {
	return Set{output: s.escaped, whole: s.whole, text: slices.Concat(s.escaped, s.whole)}
}

// leastDistinctBytes is the length from which a text is taken not to occur by chance.
const leastDistinctBytes = 12

// ForCellReports returns the set for the lines of JSON in which a cell is reported and stored. It leaves to
// [Set.ForCells] the values that may be a part of their syntax, which masking would break: short ones, and numbers.
func (s Set) ForCellReports() Set {
	mayBeSyntax := func(value []byte) bool {
		return len(value) < leastDistinctBytes || len(bytes.Trim(value, "0123456789.-")) == 0
	}
	return Set{
		output: slices.DeleteFunc(slices.Clone(s.output), mayBeSyntax),
		whole:  slices.DeleteFunc(slices.Clone(s.whole), mayBeSyntax),
	}
}

// Longest returns the most bytes that a value in output has.
func (s Set) Longest() (most int) {
	for _, value := range s.output {
		most = max(most, len(value))
	}
	return most
}

func asJSON(value string) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // any string can be
	return text.String()[1 : text.Len()-len("\"\n")]
}

// asASCIIJSON is how Python writes JSON.
func asASCIIJSON(value string) string {
	var text []byte
	for _, unit := range utf16.Encode([]rune(asJSON(value))) {
		if unit < utf8.RuneSelf {
			text = append(text, byte(unit))
		} else {
			text = fmt.Appendf(text, `\u%04x`, unit)
		}
	}
	return string(text)
}

var toSingleQuotes = strings.NewReplacer(`\\`, `\\`, `\"`, `"`, `'`, `\'`)

func singleQuoted(value string) string { return toSingleQuotes.Replace(quoted(value)) }

var toBackQuotes = strings.NewReplacer(`\\`, `\\`, `\"`, `"`)

// backQuoted is how Node.js writes a value that has both other kinds of quotes.
func backQuoted(value string) string { return toBackQuotes.Replace(quoted(value)) }

// maxSpelledLines bounds the work that a session's secrets add to each write.
const maxSpelledLines = 1024

// spellLines returns the lines of values as Node.js and Python's pprint write a long text: each as a literal of its
// own. A spelling has one of the literal's quotes, so that the same line in other text stays. The newest come first.
func spellLines(values []string) (spellings [][]byte) {
	for _, value := range slices.Backward(values) {
		lines := slices.Collect(strings.Lines(strings.TrimSpace(value)))
		for _, line := range lines {
			if len(lines) == 1 || len(line) < protocol.MinSecretBytes || len(spellings) == maxSpelledLines {
				continue
			}
			quote, text := literal(line)
			if strings.HasSuffix(line, "\n") {
				spellings = append(spellings, []byte(text+quote))
			} else {
				spellings = append(spellings, []byte(quote+text))
			}
		}
	}
	return spellings
}

// literal returns the quote that Node.js chooses for a text, and what it writes between two of them.
func literal(text string) (quote, escaped string) {
	switch {
	case !strings.Contains(text, "'"):
		return "'", singleQuoted(text)
	case !strings.Contains(text, `"`):
		return `"`, quoted(text)
	}
	return "`", backQuoted(text)
}

// inHTML is how Python's library escapes a value, and inTable how pandas does.
var inHTML = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&quot;", "'", "&#x27;")
var inTable = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "\n", `\n`, "\t", `\t`, "\r", `\r`)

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

func (s Set) Text(text string) string { return Text(s.text, text) }
