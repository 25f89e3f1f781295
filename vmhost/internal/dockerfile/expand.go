package dockerfile

import (
	"maps"
	"regexp"
	"slices"

	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/berth-sh/berth/protocol"
)

// maxExpandedBytes bounds what the variables of one Dockerfile stand for, counting every use.
const maxExpandedBytes = 16 << 20

var errExpandsTooFar = protocol.ErrLimitExceeded.Errorf(
	"the variables of a Dockerfile may expand to %d MiB in all", maxExpandedBytes>>20)

// expander replaces variables.
type expander struct {
	words, documents *shell.Lex
	left             int
}

func newExpander(escape rune) *expander {
	e := &expander{words: shell.NewLex(escape), documents: shell.NewLex('\\'), left: maxExpandedBytes}
	e.documents.SkipProcessQuotes = true
	return e
}

func (e *expander) word(text string, variables map[string]string) (string, error) {
	return e.expand(e.words, text, variables)
}

// document leaves quotes alone, as a shell does in a heredoc.
func (e *expander) document(text string, variables map[string]string) (string, error) {
	return e.expand(e.documents, text, variables)
}

// countCopies counts variables or words that a step holds on to, which take memory however short they are.
func (e *expander) countCopies(n int) error {
	const bytesEach = 32
	e.left -= n * bytesEach
	if e.left < 0 {
		return errExpandsTooFar
	}
	return nil
}

// replacesAll finds ${NAME//old/new}, which can repeat the rest of a word for each byte of the variable.
var replacesAll = regexp.MustCompile(`\$\{([^/}$]*)//`)

func (e *expander) expand(lex *shell.Lex, text string, variables map[string]string) (string, error) {
	room := e.left
	for _, match := range replacesAll.FindAllStringSubmatch(text, -1) {
		room /= len(variables[match[1]]) + 1
	}
	lookup := &boundedLookup{variables, room - len(text)}
	if lookup.left < 0 {
		return "", errExpandsTooFar
	}
	expanded, _, err := lex.ProcessWord(text, lookup)
	if lookup.left < 0 {
		return "", errExpandsTooFar
	}
	e.left -= len(expanded)
	return expanded, err
}

// boundedLookup has no more variables once it has given out too much.
type boundedLookup struct {
	variables map[string]string
	left      int
}

func (b *boundedLookup) Get(name string) (string, bool) {
	value, found := b.variables[name]
	b.left -= len(value)
	if b.left < 0 {
		return "", false
	}
	return value, found
}

func (b *boundedLookup) Keys() []string { return slices.Collect(maps.Keys(b.variables)) }
