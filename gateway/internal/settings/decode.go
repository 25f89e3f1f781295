package settings

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// decode stores n in s.
func (l *loader) decode(s setting, n *node) error {
	t := s.value.Type()
	switch {
	case n.kind == null:
		return nil
	case isScalar(t):
		if n.kind != scalar {
			return s.errorf(n.origin, "expected %s, not %s", s.expected(), n.kind)
		}
		text := strings.TrimSpace(n.text)
		if s.secret {
			l.secrets = append(l.secrets, text)
		}
		if err := s.setScalar(text); err != nil {
			return s.errorf(n.origin, "%v", err)
		}
		return nil
	case t.Kind() == reflect.Struct:
		return l.decodeStruct(s, n)
	case t.Kind() == reflect.Slice:
		return l.decodeList(s, n)
	case t.Kind() == reflect.Map && t.Key().Kind() == reflect.String:
		return l.decodeMap(s, n)
	}
	return s.errorf(n.origin, "a field of type %s cannot be a setting", t)
}

func (l *loader) decodeStruct(s setting, n *node) error {
	members := s.members()
	var names []string
	for _, member := range members {
		names = append(names, member.name)
	}
	if n.kind != mapping {
		return s.errorf(n.origin, `expected "key: value" lines, not %s; the keys are %s`, n.kind, strings.Join(names, ", "))
	}
	l.origins[s.key] = []string{n.origin}
	for _, entry := range n.entries {
		i := slices.Index(names, entry.key)
		if i < 0 {
			return s.errorf(entry.origin, "%s", s.unknownKey(entry.key, names))
		}
		if err := l.decode(members[i], entry.located()); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) decodeList(s setting, n *node) error {
	items := n.items
	if n.kind == scalar && isScalarList(s.value.Type()) {
		for text := range strings.SplitSeq(n.text, ",") {
			if strings.TrimSpace(text) != "" {
				items = append(items, &node{kind: scalar, origin: n.origin, text: text})
			}
		}
	} else if n.kind != list {
		return s.errorf(n.origin, `expected a list, with "- " before each item, not %s`, n.kind)
	}
	values := reflect.MakeSlice(s.value.Type(), 0, len(items))
	for i, given := range items {
		item := s.item(strconv.Itoa(i))
		if given.kind == null {
			return item.errorf(given.origin, "the item is empty; give it a value or remove it")
		}
		if err := l.decodeItem(item, given); err != nil {
			return err
		}
		values = reflect.Append(values, item.value)
	}
	s.value.Set(values)
	return l.check(s, n.origin)
}

func (l *loader) decodeMap(s setting, n *node) error {
	if n.kind != mapping {
		return s.errorf(n.origin, `expected "key: value" lines, not %s`, n.kind)
	}
	values := reflect.MakeMap(s.value.Type())
	for _, entry := range n.entries {
		key := setting{value: reflect.New(s.value.Type().Key()).Elem(), key: s.key}
		if err := key.setScalar(entry.key); err != nil {
			return s.errorf(entry.origin, "%v", err)
		}
		item := s.item(strconv.Quote(entry.key))
		if err := l.decodeItem(item, entry.located()); err != nil {
			return err
		}
		values.SetMapIndex(key.value, item.value)
	}
	s.value.Set(values)
	return l.check(s, n.origin)
}

// decodeItem also checks a struct, since no variable or flag can add to an item.
func (l *loader) decodeItem(item setting, n *node) error {
	if err := l.decode(item, n); err != nil || !isStruct(item.value.Type()) {
		return err
	}
	l.origins[item.key] = []string{n.origin}
	return l.checkStruct(item)
}

// unknownKey says what was probably meant by key, which is not among a struct's names.
func (s setting) unknownKey(key string, names []string) string {
	if end := strings.IndexAny(key, ":="); end >= 0 { // what follows may be a secret
		return fmt.Sprintf(`expected ": " after the key %.64q`, key[:end])
	}
	for _, leaf := range s.leaves() {
		path := strings.TrimPrefix(leaf.key, s.key+".")
		if leaf.name == key || path == key {
			parent := strings.TrimSuffix(path, "."+leaf.name)
			return fmt.Sprintf("unknown key %.64q; indent %q under %q", key, leaf.name, parent)
		}
	}
	nearest, least := "", max(2, len(key)/3)+1
	for _, name := range names {
		if edits := distance(strings.ToLower(key), name); edits < least {
			nearest, least = name, edits
		}
	}
	if nearest != "" {
		return fmt.Sprintf("unknown key %.64q; did you mean %q?", key, nearest)
	}
	return fmt.Sprintf("unknown key %.64q; expected one of %s", key, strings.Join(names, ", "))
}

// distance counts the bytes to insert, delete or replace to turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
