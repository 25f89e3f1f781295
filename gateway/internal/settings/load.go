// Package settings fills a struct from a YAML file, BERTH_* variables and flags.
//
// A field's key is its yaml tag; `yaml:",inline"` lifts a struct's keys into its
// parent and `yaml:"-"` hides a field. Strings, integers, booleans, durations,
// [encoding.TextUnmarshaler] types and lists of those come from any source; maps
// and lists of structs come from the file only. A list or a map replaces its default.
//
// The tags oneof:"a b" (in any case), min:"1" and max:"9" limit a given value, or each
// item of a list or map. Errors do not quote a value under a field tagged secret:"true".
//
// A type may have a method Check() error. That of a leaf runs when a value is
// given. That of a struct always runs, after every source has been applied.
package settings

import (
	"fmt"
	"reflect"
	"strings"
)

// Sources are where settings come from. Flags beat variables, which beat the file.
type Sources struct {
	// File is the path of a YAML file, or empty. A key with no value keeps its default.
	File string
	// Environ is in the form of [os.Environ]. The key a.b_c is read from
	// BERTH_A_B_C, with commas between the items of a list. Empty and unknown
	// variables are ignored.
	Environ []string
	// Flags holds only those that the user gave.
	Flags []Flag
}

// Flag is a command-line flag, such as {"listen", "gateway.listen", ":7681"}.
type Flag struct {
	Name, Key, Value string
}

// Load applies sources to into, a pointer to a struct that holds the defaults.
// It stops at the first mistake and names its line, variable or flag.
func Load(into any, sources Sources) error {
	root := reflect.ValueOf(into)
	if root.Kind() != reflect.Pointer || root.Elem().Kind() != reflect.Struct {
		return fmt.Errorf("settings need a pointer to a struct, not %T", into)
	}
	top := setting{value: root.Elem()}
	l := &loader{origins: map[string][]string{}}

	if sources.File != "" {
		document, err := readFile(sources.File)
		if err != nil {
			return err
		}
		if err := l.decode(top, document); err != nil {
			return err
		}
	}

	variables := map[string]string{}
	for _, entry := range sources.Environ {
		name, value, _ := strings.Cut(entry, "=")
		variables[name] = value
	}
	leaves := map[string]setting{}
	for _, leaf := range top.leaves() {
		leaves[leaf.key] = leaf
		name := "BERTH_" + strings.ToUpper(strings.NewReplacer(".", "_", "-", "_").Replace(leaf.key))
		if text := variables[name]; strings.TrimSpace(text) != "" {
			if err := l.override(leaf, name, text); err != nil {
				return err
			}
		}
	}

	for _, flag := range sources.Flags {
		name := "--" + strings.TrimLeft(flag.Name, "-")
		leaf, ok := leaves[flag.Key]
		if !ok {
			return fmt.Errorf("%s: there is no setting %q", name, flag.Key)
		}
		if err := l.override(leaf, name, flag.Value); err != nil {
			return err
		}
	}
	return l.checkStruct(top)
}

// loader remembers what an error from a struct's Check must name, and must not.
type loader struct {
	origins map[string][]string // by the key of a struct: the line, variables and flags that set it
	secrets []string
}

// override applies a variable or a flag.
func (l *loader) override(s setting, origin, text string) error {
	if t := s.value.Type(); !isScalar(t) && !isScalarList(t) {
		return s.errorf(origin, "can be set only in the settings file")
	}
	for key := s.key; key != ""; {
		key = key[:max(0, strings.LastIndex(key, "."))]
		l.origins[key] = append(l.origins[key], origin)
	}
	return l.decode(s, &node{kind: scalar, origin: origin, text: text})
}

// checkStruct runs the Check methods of a struct and those inside it, innermost first.
func (l *loader) checkStruct(s setting) error {
	for _, field := range s.fields() {
		if isStruct(field.value.Type()) {
			if err := l.checkStruct(field); err != nil {
				return err
			}
		}
	}
	return l.check(s, strings.Join(l.origins[s.key], ", "))
}

// check runs the Check method of a struct, list or map, if it has one.
func (l *loader) check(s setting, origin string) error {
	if err := s.check(); err != nil {
		return s.errorf(origin, "%s", hide(err.Error(), l.secrets...))
	}
	return nil
}
