package settings

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

var booleans = map[string]bool{
	"true": true, "yes": true, "on": true, "1": true,
	"false": false, "no": false, "off": false, "0": false,
}

// setText stores a single value from any source in s, or a list with commas between its items.
func (l *loader) setText(s Setting, origin, text string) error {
	if isScalar(s.Value.Type()) {
		text = strings.TrimSpace(text)
		if s.secret {
			l.secrets = append(l.secrets, text)
		}
		if err := s.setScalar(text); err != nil {
			return s.errorf(origin, "%v", err)
		}
		return nil
	}
	s.Value.Set(reflect.MakeSlice(s.Value.Type(), 0, 0))
	for part := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(part) == "" {
			continue
		}
		item := s.item(strconv.Itoa(s.Value.Len()))
		if err := l.setText(item, origin, part); err != nil {
			return err
		}
		s.Value.Set(reflect.Append(s.Value, item.Value))
	}
	return l.check(s, origin)
}

// setScalar stores text in s if its type, tags and Check method accept it.
func (s Setting) setScalar(text string) error {
	if choices := strings.Fields(s.Tag.Get("oneof")); len(choices) > 0 {
		i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) })
		if i < 0 {
			return s.refuse(text)
		}
		text = choices[i]
	}
	if err := s.parse(text); err != nil {
		return err
	}
	for _, name := range []string{"min", "max"} {
		tag, bounded := s.Tag.Lookup(name)
		if !bounded {
			continue
		}
		bound := Setting{Value: reflect.New(s.Value.Type()).Elem()}
		if !s.Value.CanInt() || bound.parse(tag) != nil {
			return fmt.Errorf("the tag %s:%q does not suit a field of type %s", name, tag, s.Value.Type())
		}
		given, limit := s.Value.Int(), bound.Value.Int()
		if name == "min" && given < limit || name == "max" && given > limit {
			return s.refuse(text)
		}
	}
	return s.maskIn(s.check(), text)
}

func (s Setting) parse(text string) error {
	if unmarshaler, ok := s.Value.Addr().Interface().(encoding.TextUnmarshaler); ok {
		err := unmarshaler.UnmarshalText([]byte(text))
		if err != nil && s.Value.CanInt() { // a duration, whose bounds are worth telling
			return s.refuse(text)
		}
		return s.maskIn(err, text)
	}
	switch s.Value.Kind() {
	case reflect.String:
		s.Value.SetString(text)
	case reflect.Bool:
		value, ok := booleans[strings.ToLower(text)]
		if !ok {
			return s.refuse(text)
		}
		s.Value.SetBool(value)
	default:
		value, err := strconv.ParseInt(text, 10, s.Value.Type().Bits())
		if err != nil {
			return s.refuse(text)
		}
		s.Value.SetInt(value)
	}
	return nil
}

// expected describes the values that s takes.
func (s Setting) expected() string {
	var bounds string
	switch low, high := s.Tag.Get("min"), s.Tag.Get("max"); {
	case low != "" && high != "":
		bounds = " from " + low + " to " + high
	case low != "":
		bounds = " of at least " + low
	case high != "":
		bounds = " of at most " + high
	}
	switch t := s.Value.Type(); {
	case s.isStruct() || t.Kind() == reflect.Map:
		return `"key: value" lines`
	case !isScalar(t):
		return `a list, with "- " before each item`
	case s.Tag.Get("oneof") != "":
		return "one of " + strings.ReplaceAll(s.Tag.Get("oneof"), " ", ", ")
	case t == reflect.TypeFor[protocol.Duration]():
		return "a duration" + bounds + " (such as 90s, 15m or a number of seconds)"
	case s.Value.CanInt():
		return "a whole number" + bounds
	case t.Kind() == reflect.Bool:
		return "true or false"
	}
	return "a single value"
}

func (s Setting) refuse(text string) error {
	if s.secret {
		return fmt.Errorf("expected %s", s.expected())
	}
	return fmt.Errorf("expected %s, not %.80q", s.expected(), text)
}

const masked = "***"

var word = regexp.MustCompile(`[\pL\pN]+`)

// maskIn takes a secret out of an error that another package wrote. That
// may quote only a piece, as URL parsers do, so words of the secret go too.
func (s Setting) maskIn(err error, text string) error {
	if err == nil || !s.secret {
		return err
	}
	const shortestFragment = 4 // a shorter one is a coincidence, unless it is a whole word
	words := word.FindAllString(text, -1)
	return errors.New(word.ReplaceAllStringFunc(mask(err.Error(), text), func(said string) string {
		if slices.Contains(words, said) || len(said) >= shortestFragment && strings.Contains(text, said) {
			return masked
		}
		return said
	}))
}

// mask hides each secret in message, as it is and as %q spells it.
func mask(message string, secrets ...string) string {
	for _, secret := range secrets {
		if secret != "" {
			quoted := strconv.Quote(secret)
			message = strings.NewReplacer(quoted[1:len(quoted)-1], masked, secret, masked).Replace(message)
		}
	}
	return message
}
