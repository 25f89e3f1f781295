package settings

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Setting is one place in a struct of settings.
type Setting struct {
	Key   string        // such as limits.memory_mib or issuers[0].audience
	Value reflect.Value // addressable
	Tag   reflect.StructTag

	name   string // the last part of Key; empty for an inlined struct
	secret bool
}

// List returns the settings of the struct that config points to, in their order. A map or a list counts as one.
func List(config any) []Setting { return Setting{Value: reflect.ValueOf(config).Elem()}.leaves() }

// Variable is the name that sets s in the environment: BERTH_A_B_C for the key a.b_c.
// It is refused for a map or a list of structs.
func (s Setting) Variable() string {
	return "BERTH_" + strings.ToUpper(strings.ReplaceAll(s.Key, ".", "_"))
}

// fields returns the fields of a struct in their order, and in place of each that open accepts, its own.
func (s Setting) fields(open func(Setting) bool) (fields []Setting) {
	for declared, value := range s.Value.Fields() {
		name, option, _ := strings.Cut(cmp.Or(declared.Tag.Get("yaml"), declared.Tag.Get("json")), ",")
		if name == "-" || !declared.IsExported() && !declared.Anonymous {
			continue
		}
		secret := s.secret || declared.Tag.Get("secret") == "true"
		field := Setting{Key: s.Key, Value: value, Tag: declared.Tag, secret: secret}
		if option != "inline" {
			field.name = cmp.Or(name, strings.ToLower(declared.Name))
			field.Key = strings.TrimPrefix(s.Key+"."+field.name, ".")
		}
		if open != nil && open(field) {
			fields = append(fields, field.fields(open)...)
		} else {
			fields = append(fields, field)
		}
	}
	return fields
}

// members returns the fields of a struct as a file spells them, with inlined structs opened.
func (s Setting) members() []Setting { return s.fields(func(f Setting) bool { return f.name == "" }) }

// leaves returns everything under a struct that is not itself a struct.
func (s Setting) leaves() []Setting { return s.fields(Setting.isStruct) }

// item returns a new, empty item of a list or map, under the same rules.
func (s Setting) item(index string) Setting {
	s.Value = reflect.New(s.Value.Type().Elem()).Elem()
	s.Key += "[" + index + "]"
	return s
}

func (s Setting) check() error {
	if !s.Value.CanInterface() { // an unexported embedded struct, whose parent has its methods
		return nil
	}
	if checker, ok := s.Value.Addr().Interface().(interface{ Check() error }); ok {
		return checker.Check()
	}
	return nil
}

// errorf returns "origin: key: message", without the parts that are empty.
func (s Setting) errorf(origin, format string, args ...any) error {
	parts := []string{origin, s.Key, fmt.Sprintf(format, args...)}
	parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" })
	return errors.New(strings.Join(parts, ": "))
}

// takesText reports whether s is a single value or a list of them.
func (s Setting) takesText() bool {
	t := s.Value.Type()
	return isScalar(t) || t.Kind() == reflect.Slice && isScalar(t.Elem())
}

func isScalar(t reflect.Type) bool {
	return t.Kind() == reflect.String || t.Kind() == reflect.Bool || reflect.Zero(t).CanInt() ||
		reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func (s Setting) isStruct() bool {
	return s.Value.Kind() == reflect.Struct && !isScalar(s.Value.Type())
}
