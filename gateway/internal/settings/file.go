package settings

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/berth-sh/berth/protocol/text"
)

const maxFileBytes = 1 << 20

var (
	lineEnd = regexp.MustCompile(`\r\n?|\n`)
	// Text copied from a web page often has no-break spaces after a key or a dash.
	pastedSpace = regexp.MustCompile(`^( *(?:(?:- +)?[\w.-]+:|-))\p{Zs}*\x{a0}`)
	// It also has them on empty lines, and before comments.
	pastedBlank = regexp.MustCompile(`^\s*[\x{a0}\f][\s\p{Zs}]*(#.*)?$`)
	// A secret that starts with * is taken for an alias, which the parser's message quotes.
	quotedAnchor = regexp.MustCompile(`anchor '.*'`)

	plainTags = []string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!seq", "!!map"}
)

// applyFile stores the one document in a file, if it has one. The library refuses bad syntax, duplicate
// keys, deep nesting and excessive aliases. No error of parsing quotes a value: it may be a secret.
func (l *loader) applyFile(top Setting, content []byte) (err error) {
	if content == nil && l.file != "" {
		content, err = text.ReadFile(l.file, maxFileBytes)
		if err != nil {
			return fmt.Errorf("read settings: %w", err)
		}
	}
	lines := lineEnd.Split(string(content), -1)
	for i, line := range lines {
		switch {
		case pastedBlank.MatchString(line), strings.HasPrefix(line, "%YAML "): // the parser refuses "%YAML 1.2"
			lines[i] = ""
		case strings.HasPrefix(strings.TrimSpace(line), "#"):
			lines[i] = strings.ToValidUTF8(line, "?")
		case !utf8.ValidString(line) || strings.ContainsRune(line, 0):
			return fmt.Errorf("%s: expected text; save the file as UTF-8", l.at(i+1))
		default:
			lines[i] = pastedSpace.ReplaceAllString(line, "$1 ")
		}
	}
	var documents []yaml.Node
	if err := yaml.Load([]byte(strings.Join(lines, "\n")), &documents, yaml.WithAllDocuments()); err != nil {
		return l.explain(err)
	}
	documents = slices.DeleteFunc(documents, func(d yaml.Node) bool { return isNull(d.Content[0]) })
	if len(documents) == 0 {
		return nil
	}
	if len(documents) > 1 {
		second := l.at(documents[1].Content[0].Line)
		return fmt.Errorf(`%s: a second document starts here; remove the "---" before it`, second)
	}
	root := documents[0].Content[0]
	if err := l.prepare(root); err != nil {
		return err
	}
	if err := root.Decode(new(any)); err != nil {
		return l.explain(err)
	}
	return l.decode(top, root)
}

// prepare refuses what YAML would silently read in another way than its writer meant. It makes each key
// plain text, and puts its value on the key's line, which is the one that errors name.
func (l *loader) prepare(n *yaml.Node) error {
	if n.Style&yaml.TaggedStyle != 0 && !slices.Contains(plainTags, n.Tag) {
		return fmt.Errorf(`%s: YAML tags are not supported; put quotes around a value with a leading "!"`, l.at(n.Line))
	}
	if n.Style == 0 && strings.IndexAny(n.Value, "“”‘’„") == 0 {
		return fmt.Errorf(`%s: expected straight quotes ("), not curly ones`, l.at(n.Line))
	}
	if n.Kind == yaml.ScalarNode && !isNull(n) && n.Tag != "!!merge" {
		n.Tag = "!!str" // until a field gives it a type, so that 007 and no are good strings
	}
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		if key.Kind != yaml.ScalarNode || isNull(key) {
			return fmt.Errorf("%s: expected a name as the key", l.at(key.Line))
		}
		if key.Style == 0 && !strings.HasPrefix(key.Value, strings.TrimSpace(key.Value)) {
			return fmt.Errorf("%s: a no-break or other special space indents this line; use plain ones", l.at(key.Line))
		}
		key.Value = strings.TrimSpace(key.Value)
		value.Line = key.Line
	}
	for _, child := range n.Content {
		if err := l.prepare(child); err != nil {
			return err
		}
	}
	return nil
}

// explain gives the library's first complaint, with the file and the line.
func (l *loader) explain(err error) error {
	first, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return fmt.Errorf("%s: invalid YAML: %w", l.file, err)
	}
	line := first.Mark.Line
	if strings.Contains(first.ContextMsg, "flow") || strings.Contains(first.Message, "end of stream") {
		line = first.ContextMark.Line // where the bracket or the quote was opened
	}
	reason := quotedAnchor.ReplaceAllString(first.Message, "anchor")
	reason = strings.Replace(reason, "character that cannot start any token", "a tab or a reserved character", 1)
	if first.Stage != yaml.ConstructorStage {
		reason += "; indent evenly, with no tabs, and put quotes around unusual values"
	}
	return fmt.Errorf("%s: invalid YAML: %s", l.at(line), reason)
}

// at names a line of the file, or the file alone for line 0.
func (l *loader) at(line int) string {
	if line == 0 {
		return l.file
	}
	return fmt.Sprintf("%s:%d", l.file, line)
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }
