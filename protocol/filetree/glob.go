package filetree

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/berth-sh/berth/protocol"
)

// maxAlternatives bounds what the braces of one glob multiply to, and so the time that a match takes.
const maxAlternatives = 1024

// glob is one pattern, in the syntax of package doublestar.
type glob struct {
	pattern     string
	anchored    bool // it matches a whole path, not a name at any depth
	foldersOnly bool
}

// newGlob reads the slashes and stars of text as git does.
func newGlob(text string) glob {
	var g glob
	text, g.foldersOnly = strings.CutSuffix(text, "/")
	g.anchored = strings.Contains(text, "/")
	parts := strings.Split(strings.TrimPrefix(text, "/"), "/")
	for i, part := range parts {
		if len(part) > 2 && strings.Trim(part, "*") == "" {
			parts[i] = "**"
		}
	}
	if g.anchored && parts[len(parts)-1] == "**" { // what is in the folder, and not the folder
		parts = append(parts, "*")
	}
	g.pattern = strings.Join(parts, "/")
	return g
}

func (g glob) matches(name string, isFolder bool) bool {
	if g.foldersOnly && !isFolder {
		return false
	}
	if !g.anchored {
		name = path.Base(name)
	}
	return doublestar.MatchUnvalidated(g.pattern, name)
}

// Globs is a list of patterns such as a .gitignore has, which may also use {a,b}.
type Globs []glob

// ParseGlobs returns a problem that calls the list what, unless each text is a glob.
func ParseGlobs(what string, texts []string) (Globs, error) {
	if len(texts) > protocol.MaxGlobs {
		return nil, protocol.ErrLimitExceeded.Errorf("%s may be given %d times", what, protocol.MaxGlobs)
	}
	var globs Globs
	for _, text := range texts {
		if len(text) > protocol.MaxPatternBytes || alternatives(text) > maxAlternatives {
			return nil, protocol.ErrLimitExceeded.Errorf("%s may have %d bytes, and braces that make %d patterns",
				what, protocol.MaxPatternBytes, maxAlternatives)
		}
		if strings.HasPrefix(text, "!") {
			return nil, protocol.ErrInvalidRequest.Errorf(
				`%s cannot start with "!": give what to leave out as exclude, or write \! for the sign`, what)
		}
		if strings.HasPrefix(text, "./") {
			text = text[1:]
		}
		g := newGlob(translateBrackets(text, ""))
		if g.pattern == "" || !doublestar.ValidatePattern(g.pattern) {
			return nil, protocol.ErrInvalidRequest.Errorf(
				"%s must be a glob such as src/**/*.{js,ts}, not %.200q", what, text)
		}
		globs = append(globs, g)
	}
	return globs, nil
}

// Match reports whether any of the globs matches a relative path with slashes.
func (globs Globs) Match(name string, isFolder bool) bool {
	return slices.ContainsFunc(globs, func(g glob) bool { return g.matches(name, isFolder) })
}

// alternatives returns no less than the number of patterns that the braces of text stand for, or too many.
func alternatives(text string) int {
	product := 1
	var open []int // the choices so far in each pair of braces
	for i := 0; i < len(text) && product <= maxAlternatives; i++ {
		switch last := len(open) - 1; {
		case text[i] == '\\':
			i++
		case text[i] == '[':
			i = max(i, closingBracket(text, i))
		case text[i] == '{':
			open = append(open, 1)
		case text[i] == ',' && last >= 0:
			open[last]++
		case text[i] == '}' && last >= 0:
			product *= open[last]
			open = open[:last]
		}
	}
	return product
}

// closingBracket returns the index of what closes the bracket at open, or -1.
func closingBracket(text string, open int) int {
	i := open + 1
	if i < len(text) && (text[i] == '!' || text[i] == '^') {
		i++
	}
	for first := i; i < len(text); i++ {
		switch {
		case text[i] == '\\':
			i++
		case strings.HasPrefix(text[i:], "[:") && strings.Contains(text[i:], ":]"):
			i += strings.Index(text[i:], ":]") + 1
		case text[i] == ']' && i > first:
			return i
		}
	}
	return -1
}

var namedClasses = strings.NewReplacer(
	"[:alnum:]", "0-9A-Za-z", "[:alpha:]", "A-Za-z", "[:blank:]", " \t", "[:cntrl:]", "\x01-\x1f\x7f",
	"[:digit:]", "0-9", "[:graph:]", `"-.0-~!`, "[:lower:]", "a-z", "[:print:]", " -.0-~",
	"[:punct:]", ":-@!-.[-`{-~", "[:space:]", " \t\n\r", "[:upper:]", "A-Z", "[:xdigit:]", "0-9A-Fa-f",
)

// translateBrackets spells out the named classes of text, which doublestar lacks.
// Outside brackets, it escapes the bytes of literal.
func translateBrackets(text, literal string) string {
	var out strings.Builder
	for i := 0; i < len(text); i++ {
		switch {
		case text[i] == '\\' && i+1 < len(text):
			out.WriteString(text[i : i+2])
			i++
		case text[i] == '[' && closingBracket(text, i) > 0:
			end := closingBracket(text, i)
			out.WriteString("[" + namedClasses.Replace(text[i+1:end]) + "]")
			i = end
		case strings.IndexByte(literal, text[i]) >= 0:
			out.WriteString(`\` + text[i:i+1])
		default:
			out.WriteByte(text[i])
		}
	}
	return out.String()
}
