package settings

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v4"
)

// shapes has the words of an error for each kind of node.
var shapes = map[yaml.Kind]string{
	yaml.ScalarNode:   "a single value",
	yaml.SequenceNode: "a list",
	yaml.MappingNode:  `"key: value" lines`,
}

// decode stores a node of the file in s.
func (l *loader) decode(s Setting, n *yaml.Node) error {
	origin := l.at(n.Line)
	n = cmp.Or(n.Alias, n)
	switch t := s.Value.Type(); {
	case isNull(n):
		return nil
	case n.Kind == yaml.ScalarNode && s.takesText():
		return l.setText(s, origin, n.Value)
	case n.Kind == yaml.SequenceNode && t.Kind() == reflect.Slice:
		return l.decodeList(s, origin, n)
	case n.Kind == yaml.MappingNode && (s.isStruct() || t.Kind() == reflect.Map):
		return l.decodeMapping(s, origin, n)
	}
	return s.errorf(origin, "expected %s, not %s", s.expected(), shapes[n.Kind])
}

func (l *loader) decodeList(s Setting, origin string, n *yaml.Node) error {
	s.Value.Set(reflect.MakeSlice(s.Value.Type(), 0, len(n.Content)))
	for i, given := range n.Content {
		item := s.item(strconv.Itoa(i))
		if isNull(given) {
			return item.errorf(l.at(given.Line), "the item is empty; give it a value or remove it")
		}
		if err := l.decodeItem(item, given); err != nil {
			return err
		}
		s.Value.Set(reflect.Append(s.Value, item.Value))
	}
	return l.check(s, origin)
}

func (l *loader) decodeMapping(s Setting, origin string, n *yaml.Node) error {
	var entries map[string]yaml.Node // with those that << merges in
	if err := n.Decode(&entries); err != nil {
		return l.explain(err)
	}
	l.origins[s.Key] = []string{origin}
	if s.Value.Kind() == reflect.Map {
		s.Value.Set(reflect.MakeMap(s.Value.Type()))
	}
	byLine := func(a, b string) int { return cmp.Or(entries[a].Line-entries[b].Line, cmp.Compare(a, b)) }
	for _, key := range slices.SortedFunc(maps.Keys(entries), byLine) {
		if err := l.decodeEntry(s, key, new(entries[key])); err != nil {
			return err
		}
	}
	return nil
}

// decodeEntry stores one key's value in a struct or a map.
func (l *loader) decodeEntry(s Setting, key string, n *yaml.Node) error {
	if s.isStruct() {
		for _, member := range s.members() {
			if member.name == key {
				return l.decode(member, n)
			}
		}
		return s.errorf(l.at(n.Line), "%s", s.unknownKey(key))
	}
	item := s.item(strconv.Quote(key))
	if err := l.decodeItem(item, n); err != nil {
		return err
	}
	s.Value.SetMapIndex(reflect.ValueOf(key).Convert(s.Value.Type().Key()), item.Value)
	return nil
}

// decodeItem also checks a struct, since no variable or flag can add to an item.
func (l *loader) decodeItem(item Setting, n *yaml.Node) error {
	if err := l.decode(item, n); err != nil {
		return err
	}
	l.origins[item.Key] = []string{l.at(n.Line)}
	return l.checkStruct(item)
}

// unknownKey says what was probably meant by key, which the struct s does not have.
func (s Setting) unknownKey(key string) string {
	if end := strings.IndexAny(key, ":="); end >= 0 { // what follows may be a secret
		return fmt.Sprintf(`expected ": " after the key %.64q`, key[:end])
	}
	for _, leaf := range s.leaves() {
		path := strings.TrimPrefix(leaf.Key, s.Key+".")
		if leaf.name == key || path == key {
			parent := strings.TrimSuffix(path, "."+leaf.name)
			return fmt.Sprintf("unknown key %.64q; indent %q under %q", key, leaf.name, parent)
		}
	}
	var names []string
	for _, member := range s.members() {
		names = append(names, member.name)
	}
	edits := func(name string) int { return levenshtein.ComputeDistance(strings.ToLower(key), name) }
	nearest := slices.MinFunc(names, func(a, b string) int { return edits(a) - edits(b) })
	if edits(nearest) <= max(2, len(key)/3) {
		return fmt.Sprintf("unknown key %.64q; did you mean %q?", key, nearest)
	}
	return fmt.Sprintf("unknown key %.64q; expected one of %s", key, strings.Join(names, ", "))
}
