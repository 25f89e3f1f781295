package settings

import (
	"slices"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"
)

// maxExpandedBytes bounds a document's size with every alias written out.
const maxExpandedBytes = 2 * maxFileBytes

// kind is the shape of a node, in the words of an error.
type kind string

const (
	null    kind = "nothing"
	scalar  kind = "a single value"
	list    kind = "a list"
	mapping kind = `"key: value" lines`
)

// node is a value from any source. A scalar stays text until a field gives it a
// type, so 007 and no are good strings. Aliases share the nodes that they name.
type node struct {
	kind    kind
	origin  string // file:line, a variable or a flag
	text    string
	items   []*node
	entries []entry
	size    int // of everything in it, written out: at least a byte for each node
}

type entry struct {
	key, origin string
	value       *node
}

// located returns the entry's value, placed on the line of its key.
func (e entry) located() *node {
	value := *e.value
	value.origin = e.origin
	return &value
}

var plainTags = []string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!seq", "!!map"}

func lineOf(n ast.Node) int { return n.GetToken().Position.Line }

// convert resolves the anchors, aliases and merge keys in source. An anchor is
// known only after its value, so there can be no cycle.
func (f *file) convert(source ast.Node) (*node, error) {
	line := lineOf(source)
	n := &node{kind: scalar, origin: f.at(line)}
	switch source := source.(type) {
	case *ast.AnchorNode:
		value, err := f.convert(source.Value)
		f.anchors[source.Name.GetToken().Value] = value
		return value, err
	case *ast.AliasNode:
		if value := f.anchors[source.Value.GetToken().Value]; value != nil {
			return value, nil
		}
		return nil, f.errorf(line, "the alias names no earlier anchor; put quotes around a value that starts with *")
	case *ast.TagNode:
		if !slices.Contains(plainTags, source.Start.Value) {
			return nil, f.errorf(line, "YAML tags are not supported; put quotes around a value that starts with !")
		}
		return f.convert(source.Value)
	case *ast.MappingKeyNode:
		return f.convert(source.Value)
	case *ast.NullNode:
		n.kind = null
	case *ast.LiteralNode:
		n.text = source.Value.Value
	case *ast.SequenceNode:
		n.kind = list
		for _, value := range source.Values {
			item, err := f.convert(value)
			if err != nil {
				return nil, err
			}
			n.items = append(n.items, item)
			n.size = min(n.size+item.size, maxExpandedBytes)
		}
	case *ast.MappingNode:
		if err := f.convertMapping(n, source.Values); err != nil {
			return nil, err
		}
	case *ast.MappingValueNode:
		if err := f.convertMapping(n, []*ast.MappingValueNode{source}); err != nil {
			return nil, err
		}
	default:
		n.text = source.GetToken().Value
		if source.GetToken().Type == token.StringType && strings.IndexAny(n.text, "“”‘’„") == 0 {
			return nil, f.errorf(line, `expected straight quotes ("), not curly ones`)
		}
	}
	if n.size += 1 + len(n.text); n.size > maxExpandedBytes {
		return nil, f.tooLarge(line)
	}
	return n, nil
}

func (f *file) tooLarge(line int) error {
	return f.errorf(line, "aliases may expand the file to at most %d MiB", maxExpandedBytes>>20)
}

func (f *file) convertMapping(n *node, pairs []*ast.MappingValueNode) error {
	n.kind = mapping
	lines := map[string]int{} // of each key so far
	var merged []*node
	for _, pair := range pairs {
		line := lineOf(pair.Key)
		key, err := f.convert(pair.Key)
		if err != nil {
			return err
		}
		if key.kind != scalar {
			return f.errorf(line, "expected a name as the key, not %s", key.kind)
		}
		name := strings.TrimSpace(key.text)
		if first, seen := lines[name]; seen {
			return f.errorf(line, "duplicate key %.64q; it is already set on line %d", name, first)
		}
		lines[name] = line
		value, err := f.convert(pair.Value)
		if err != nil {
			return err
		}
		if n.size += key.size + value.size; n.size > maxExpandedBytes {
			return f.tooLarge(line)
		}
		switch {
		case !pair.Key.IsMergeKey():
			n.entries = append(n.entries, entry{key: name, origin: f.at(line), value: value})
		case value.kind == list:
			merged = value.items
		default:
			merged = []*node{value}
		}
	}

	for _, source := range merged {
		if source.kind != mapping {
			return f.errorf(lines["<<"], "expected << to merge %s, not %s", mapping, source.kind)
		}
		for _, entry := range source.entries {
			if _, overridden := lines[entry.key]; !overridden {
				lines[entry.key] = lines["<<"]
				n.entries = append(n.entries, entry)
			}
		}
	}
	return nil
}
