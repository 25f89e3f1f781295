package settings

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The parser's time and memory grow with the product of the last three.
const (
	maxFileBytes = 1 << 20
	maxTokens    = 30_000
	maxDepth     = 32
	maxKeyBytes  = 256
)

// file is a settings file that is being read.
type file struct {
	path    string
	anchors map[string]*node
}

func (f *file) at(line int) string { return fmt.Sprintf("%s:%d", f.path, line) }

func (f *file) errorf(line int, format string, args ...any) error {
	return fmt.Errorf("%s: %s", f.at(line), fmt.Sprintf(format, args...))
}

// readFile returns the one document in a YAML file. Its errors quote no values,
// as it does not know which are secret.
func readFile(path string) (*node, error) {
	source, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read settings: %w", err)
	}
	defer source.Close()
	content, err := io.ReadAll(io.LimitReader(source, maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read settings: %w", err)
	}
	if len(content) > maxFileBytes {
		return nil, fmt.Errorf("%s: a settings file may have at most %d MiB", path, maxFileBytes>>20)
	}
	f := &file{path: path, anchors: map[string]*node{}}
	text, err := f.clean(content)
	if err != nil {
		return nil, err
	}
	return f.parse(text)
}

var (
	blockTextHeader = regexp.MustCompile(`^[^#]*[:-] +[|>][-+1-9]*( +#.*)?$`)
	// Text copied from a web page often has no-break spaces after a key or a dash.
	pastedSpace    = regexp.MustCompile(`^((?:- +)?[\w.-]+:|-)\p{Zs}*\x{a0}`)
	documentMarker = regexp.MustCompile(`^(%YAML .*|---|\.\.\.)(\s+|$)(#.*)?`)
)

// clean returns content as UTF-8 with LF line ends and, outside block text, no trailing space.
func (f *file) clean(content []byte) (string, error) {
	content, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	if err != nil {
		return "", fmt.Errorf("%s: %w", f.path, err)
	}
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(content)), "\n")
	const outside = -1
	blockIndent := outside // of the line that opened a block of text
	for i, line := range lines {
		body := strings.TrimSpace(line)
		indent := len(line) - len(strings.TrimLeft(line, " "))
		inBlock := blockIndent != outside && (indent > blockIndent || body == "")
		switch {
		case !inBlock && (body == "" || body[0] == '#'):
			lines[i] = ""
		case !utf8.ValidString(line) || strings.ContainsRune(line, 0):
			return "", f.errorf(i+1, "expected text; save the file as UTF-8")
		case inBlock:
		case line[indent] == '\t':
			return "", f.errorf(i+1, "a tab indents this line; YAML expects spaces")
		case !strings.HasPrefix(line[indent:], body):
			return "", f.errorf(i+1, "a no-break or other special space indents this line; YAML expects plain spaces")
		default:
			body = pastedSpace.ReplaceAllString(body, "$1 ")
			lines[i], blockIndent = line[:indent]+body, outside
			if blockTextHeader.MatchString(body) {
				blockIndent = indent
			}
		}
	}
	return f.onlyDocument(lines)
}

// onlyDocument joins lines without their document markers, because the parser
// silently drops whatever follows an empty document.
func (f *file) onlyDocument(lines []string) (string, error) {
	var started, ended bool
	for i, line := range lines {
		if documentMarker.MatchString(line) {
			line, ended = documentMarker.ReplaceAllString(line, ""), started
			if documentMarker.MatchString(line) {
				return "", f.errorf(i+1, `expected one "---" on a line`)
			}
		}
		if line != "" && ended {
			return "", f.errorf(i+1, `a second document starts here; remove the "---" before it`)
		}
		lines[i], started = line, started || line != ""
	}
	return strings.Join(lines, "\n") + "\n", nil
}

func (f *file) parse(text string) (*node, error) {
	tokens := lexer.Tokenize(text)
	if err := f.checkSize(tokens); err != nil {
		return nil, err
	}
	parsed, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if syntax, ok := errors.AsType[yaml.Error](err); ok && syntax.GetToken() != nil {
		reason, _, _ := strings.Cut(syntax.GetMessage(), ": ") // what follows is from the file
		return nil, f.errorf(syntax.GetToken().Position.Line,
			`invalid YAML: %s; expected "key: value" lines, evenly indented, with quotes around unusual values`, reason)
	} else if err != nil {
		return nil, fmt.Errorf("%s: invalid YAML: %w", f.path, err)
	}

	switch {
	case len(parsed.Docs) > 1:
		return nil, fmt.Errorf("%s: expected one YAML document", f.path)
	case len(parsed.Docs) == 0 || parsed.Docs[0].Body == nil:
		return &node{kind: null}, nil
	}
	return f.convert(parsed.Docs[0].Body)
}

// checkSize refuses what the parser would take too long over.
func (f *file) checkSize(tokens token.Tokens) error {
	var brackets int
	var columns []int // of the keys and dashes that enclose a token
	for i, t := range tokens {
		isKey := t.NextType() == token.MappingValueType || t.PreviousType() == token.MappingKeyType
		switch {
		case t.Type == token.SequenceStartType || t.Type == token.MappingStartType:
			brackets++
		case t.Type == token.SequenceEndType || t.Type == token.MappingEndType:
			brackets = max(0, brackets-1)
		case brackets == 0 && (isKey || t.Type == token.SequenceEntryType || t.Type == token.MappingKeyType):
			for len(columns) > 0 && columns[len(columns)-1] >= t.Position.Column {
				columns = columns[:len(columns)-1]
			}
			columns = append(columns, t.Position.Column)
		}
		switch {
		case i >= maxTokens:
			return f.errorf(t.Position.Line, "a settings file may have at most %d keys, values and marks", maxTokens)
		case brackets+len(columns) > maxDepth:
			return f.errorf(t.Position.Line, "settings may nest at most %d deep", maxDepth)
		case isKey && len(t.Value) > maxKeyBytes:
			return f.errorf(t.Position.Line, "a key may have at most %d bytes", maxKeyBytes)
		}
	}
	return nil
}
