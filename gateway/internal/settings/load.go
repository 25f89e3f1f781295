// Package settings fills a struct from a YAML file, BERTH_* variables and flags.
//
// A field's key is its yaml tag, or else its json tag;
// `yaml:",inline"` lifts a struct's keys into its
// parent and `yaml:"-"` hides a field. Strings, integers, booleans,
// [encoding.TextUnmarshaler] types and lists of those come from any source; maps
// and lists of structs come from the file only. A list or a map replaces its default.
//
// The tags oneof:"a b" (in any case), min:"1" and max:"9" limit a given value, or each
// item of a list or map. Errors do not quote a value under a field tagged secret:"true".
//
// A single value or a list may have a method Check() error, which runs when it is
// given. That of a struct always runs, after every source has been applied.
package settings

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol/text"
)

// Sources are where settings come from. Flags beat variables, which beat the file.
type Sources struct {
	// File is the path of a YAML file, or empty. A key with no value keeps its default.
	File string
	// Content, unless it is nil, stands for what File holds.
	Content []byte
	// Environ is in the form of [os.Environ]. Empty and unknown variables are ignored.
	Environ []string
	// Flags holds only those that the user gave.
	Flags []Flag
}

// Flag is a command-line flag, such as {"listen", "gateway.listen", ":7681"}.
type Flag struct {
	Name, Key, Value string
}

// loader remembers what an error must name, and must not.
type loader struct {
	file    string
	origins map[string][]string // by the key of a struct: the line, variables and flags that set it
	secrets []string
}

// Load applies sources to into, a pointer to a struct that holds the defaults.
// It stops at the first mistake and names its line, variable or flag.
func Load(into any, sources Sources) error {
	root := reflect.ValueOf(into)
	if root.Kind() != reflect.Pointer || root.Elem().Kind() != reflect.Struct {
		return fmt.Errorf("settings need a pointer to a struct, not %T", into)
	}
	top := Setting{Value: root.Elem()}
	l := &loader{file: sources.File, origins: map[string][]string{}}
	if err := l.applyFile(top, sources.Content); err != nil {
		return err
	}

	variables := map[string]string{}
	for _, entry := range sources.Environ {
		name, value, _ := strings.Cut(entry, "=")
		variables[name] = strings.TrimSpace(text.Decode(value)) // it may have been set from a file
	}
	all := List(into)
	for _, s := range all {
		if value := variables[s.Variable()]; value != "" {
			if err := l.override(s, s.Variable(), value); err != nil {
				return err
			}
		}
	}

	for _, flag := range sources.Flags {
		name := "--" + strings.TrimLeft(flag.Name, "-")
		i := slices.IndexFunc(all, func(s Setting) bool { return s.Key == flag.Key })
		if i < 0 {
			return fmt.Errorf("%s: there is no setting %q", name, flag.Key)
		}
		if err := l.override(all[i], name, flag.Value); err != nil {
			return err
		}
	}
	return l.checkStruct(top)
}

// override applies a variable or a flag.
func (l *loader) override(s Setting, origin, value string) error {
	if !s.takesText() {
		return s.errorf(origin, "can be set only in the settings file")
	}
	for key := s.Key; key != ""; {
		key = key[:max(0, strings.LastIndex(key, "."))]
		l.origins[key] = append(l.origins[key], origin)
	}
	return l.setText(s, origin, value)
}

// checkStruct runs the Check methods of a struct and those inside it, innermost first. It passes over anything else.
func (l *loader) checkStruct(s Setting) error {
	if !s.isStruct() {
		return nil
	}
	for _, field := range s.fields(nil) {
		if err := l.checkStruct(field); err != nil {
			return err
		}
	}
	return l.check(s, strings.Join(l.origins[s.Key], ", "))
}

// check runs the Check method of a struct or a list, if it has one.
func (l *loader) check(s Setting, origin string) error {
	if err := s.check(); err != nil {
		return s.errorf(origin, "%s", mask(err.Error(), l.secrets...))
	}
	return nil
}
