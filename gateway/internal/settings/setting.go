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

// setting is one place in the struct that is being filled.
type setting struct {
	value  reflect.Value // addressable
	key    string        // such as auth.issuers[0].audience
	name   string        // the last part of key; empty for an inlined struct
	tag    reflect.StructTag
	secret bool
}

// fields returns the fields of a struct as they are declared.
func (s setting) fields() []setting {
	var fields []setting
	for i := range s.value.NumField() {
		declared := s.value.Type().Field(i)
		name, options, _ := strings.Cut(declared.Tag.Get("yaml"), ",")
		inline := slices.Contains(strings.Split(options, ","), "inline") && declared.Type.Kind() == reflect.Struct
		if name == "-" || !declared.IsExported() && (!inline || !declared.Anonymous) {
			continue
		}
		field := setting{
			value:  s.value.Field(i),
			key:    s.key,
			tag:    declared.Tag,
			secret: s.secret || declared.Tag.Get("secret") == "true",
		}
		if !inline {
			field.name = cmp.Or(name, strings.ToLower(declared.Name))
			field.key = strings.TrimPrefix(s.key+"."+field.name, ".")
		}
		fields = append(fields, field)
	}
	return fields
}

// members returns the fields of a struct as a file spells them, with inlined structs opened.
func (s setting) members() []setting {
	var members []setting
	for _, field := range s.fields() {
		if field.name == "" {
			members = append(members, field.members()...)
		} else {
			members = append(members, field)
		}
	}
	return members
}

// leaves returns everything under a struct that is not itself a struct.
func (s setting) leaves() []setting {
	var leaves []setting
	for _, member := range s.members() {
		if isStruct(member.value.Type()) {
			leaves = append(leaves, member.leaves()...)
		} else {
			leaves = append(leaves, member)
		}
	}
	return leaves
}

// item returns a new, empty item of a list or map, under the same rules.
func (s setting) item(index string) setting {
	s.value = reflect.New(s.value.Type().Elem()).Elem()
	s.key += "[" + index + "]"
	return s
}

func (s setting) check() error {
	if !s.value.CanInterface() { // an unexported embedded struct, whose parent has its methods
		return nil
	}
	if checker, ok := s.value.Addr().Interface().(interface{ Check() error }); ok {
		return checker.Check()
	}
	return nil
}

// errorf returns "origin: key: message", without the parts that are empty.
func (s setting) errorf(origin, format string, args ...any) error {
	parts := []string{origin, s.key, fmt.Sprintf(format, args...)}
	return errors.New(strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": "))
}

func isScalar(t reflect.Type) bool {
	zero := reflect.Zero(t)
	return t.Kind() == reflect.String || t.Kind() == reflect.Bool || zero.CanInt() ||
		reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func isScalarList(t reflect.Type) bool { return t.Kind() == reflect.Slice && isScalar(t.Elem()) }

func isStruct(t reflect.Type) bool { return t.Kind() == reflect.Struct && !isScalar(t) }
