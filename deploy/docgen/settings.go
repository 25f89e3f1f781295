package docgen

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

// setting is a key of the settings file.
type setting struct {
	value    reflect.Value // the default
	tag      reflect.StructTag
	fileOnly bool // no variable sets it
	group    bool // it only holds other keys
}

// settings has every key. The items of a list are under KEY[], and the values of a map under KEY.NAME.
type settings struct {
	byKey      map[string]setting
	documented map[string]bool
	variable   func(key string) string
}

func newSettings(defaults any, variable func(string) string) *settings {
	s := &settings{byKey: map[string]setting{}, documented: map[string]bool{}, variable: variable}
	s.addFields("", reflect.Indirect(reflect.ValueOf(defaults)), false)
	return s
}

func (s *settings) addFields(prefix string, parent reflect.Value, fileOnly bool) {
	for field, value := range parent.Fields() {
		name, options, _ := strings.Cut(cmp.Or(field.Tag.Get("yaml"), field.Tag.Get("json")), ",")
		switch {
		case strings.Contains(options, "inline"):
			s.addFields(prefix, value, fileOnly)
		case field.IsExported() && name != "-":
			if name == "" {
				name = strings.ToLower(field.Name)
			}
			s.add(prefix+name, setting{value: value, tag: field.Tag, fileOnly: fileOnly})
		}
	}
}

func (s *settings) add(key string, added setting) {
	t := added.value.Type()
	switch {
	case holdsKeys(t):
		added.group = true
		s.addFields(key+".", added.value, added.fileOnly)
	case t.Kind() == reflect.Slice && holdsKeys(t.Elem()):
		added.fileOnly = true
		s.addFields(key+"[].", reflect.Zero(t.Elem()), true)
	case t.Kind() == reflect.Map:
		added.fileOnly = true
		if holdsKeys(t.Elem()) {
			s.add(key+".NAME", setting{value: reflect.Zero(t.Elem()), fileOnly: true})
		}
	}
	s.byKey[key] = added
}

// holdsKeys reports whether a file gives the type as a mapping, and not as text.
func holdsKeys(t reflect.Type) bool {
	_, isText := reflect.PointerTo(t).MethodByName("UnmarshalText")
	return t.Kind() == reflect.Struct && !isText
}

func (s *settings) undocumented() (missing []string) {
	for key, found := range s.byKey {
		if !found.group && !s.documented[key] {
			missing = append(missing, key)
		}
	}
	slices.Sort(missing)
	return missing
}

// document returns a setting, and notes that the docs have it.
func (s *settings) document(key string) (setting, error) {
	found, ok := s.byKey[key]
	if !ok {
		return setting{}, fmt.Errorf("there is no setting %s", key)
	}
	s.documented[key] = true
	return found, nil
}

// row returns the cells of a setting's names, and of its default and range. See defaultOf for unset.
func (s *settings) row(key string, unset ...string) (string, error) {
	usual, err := s.defaultOf(key, unset...)
	if err != nil {
		return "", err
	}
	return s.hostRow(key, usual)
}

// hostRow is row for a setting whose default depends on the host, and so is given in words.
func (s *settings) hostRow(key string, usual ...string) (string, error) {
	found, err := s.document(key)
	if err != nil {
		return "", err
	}
	names := "`" + key + "`"
	if !found.fileOnly {
		names += "<br>`" + s.variable(key) + "`"
	}
	return fmt.Sprintf("| %s | %s%s |", names, strings.Join(usual, ""), found.allowed()), nil
}

// defaultOf returns a setting's default. If the code leaves it empty, unset says what that means.
func (s *settings) defaultOf(key string, unset ...string) (string, error) {
	found, err := s.document(key)
	if err != nil {
		return "", err
	}
	value := found.value
	switch {
	case len(unset) > 0 && !value.IsZero():
		return "", fmt.Errorf("%s has the default %v, so its row must not give another", key, value)
	case len(unset) > 0:
		return strings.Join(unset, ""), nil
	case value.IsZero() && value.Kind() != reflect.Bool:
		return "none", nil
	case value.Type().Name() == "Duration":
		return "`" + formatSettingDuration(time.Duration(value.Int())) + "`", nil
	}
	return fmt.Sprintf("`%v`", value), nil
}

// bound returns a function that gives the least or the greatest value of a setting, for the tag min or max.
func (s *settings) bound(tag string) func(string, ...string) (string, error) {
	return func(key string, _ ...string) (string, error) {
		value := s.byKey[key].tag.Get(tag)
		if value == "" {
			return "", fmt.Errorf("there is no setting %s with a %s", key, tag)
		}
		return "`" + value + "`", nil
	}
}

// alike returns the name of a group, whose keys need no rows since they are those of another.
func (s *settings) alike(key string, other ...string) (string, error) {
	found, err := s.document(key)
	if err != nil {
		return "", err
	}
	model, ok := s.byKey[strings.Join(other, "")]
	if !ok || model.value.Type() != found.value.Type() {
		return "", fmt.Errorf("%s does not have the keys of %s", key, other)
	}
	for inner := range s.byKey {
		if strings.HasPrefix(inner, key+".") {
			s.documented[inner] = true
		}
	}
	return "`" + key + "`", nil
}

// allowed describes the values that the loader takes, if the setting's tag narrows them.
func (s setting) allowed() string {
	least, most, choices := s.tag.Get("min"), s.tag.Get("max"), s.tag.Get("oneof")
	switch {
	case choices != "":
		return " (" + strings.ReplaceAll(choices, " ", ", ") + ")"
	case least != "" && most != "":
		return " (" + least + " to " + most + ")"
	case least != "":
		return " (at least " + least + ")"
	case most != "":
		return " (at most " + most + ")"
	}
	return ""
}
