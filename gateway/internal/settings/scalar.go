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
	"time"

	"github.com/berth-sh/berth/protocol"
)

var booleans = map[string]bool{
	"true": true, "yes": true, "on": true, "1": true,
	"false": false, "no": false, "off": false, "0": false,
}

// setScalar stores text in s if its type, tags and Check method accept it.
func (s setting) setScalar(text string) error {
	if choices := strings.Fields(s.tag.Get("oneof")); len(choices) > 0 {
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
		tag, ok := s.tag.Lookup(name)
		if !ok {
			continue
		}
		bound := setting{value: reflect.New(s.value.Type()).Elem()}
		if !s.value.CanInt() || bound.parse(tag) != nil {
			return fmt.Errorf("the tag %s:%q does not suit a field of type %s", name, tag, s.value.Type())
		}
		if name == "min" && s.value.Int() < bound.value.Int() || name == "max" && s.value.Int() > bound.value.Int() {
			return s.refuse(text)
		}
	}
	return s.discreetly(s.check(), text)
}

func (s setting) parse(text string) error {
	if s.isDuration() {
		duration, err := protocol.ParseDuration(text)
		if err != nil {
			return s.refuse(text)
		}
		s.value.SetInt(int64(duration))
		return nil
	}
	if unmarshaler, ok := s.value.Addr().Interface().(encoding.TextUnmarshaler); ok {
		return s.discreetly(unmarshaler.UnmarshalText([]byte(text)), text)
	}
	switch s.value.Kind() {
	case reflect.String:
		s.value.SetString(text)
	case reflect.Bool:
		value, ok := booleans[strings.ToLower(text)]
		if !ok {
			return s.refuse(text)
		}
		s.value.SetBool(value)
	default:
		value, err := strconv.ParseInt(text, 10, s.value.Type().Bits())
		if err != nil {
			return s.refuse(text)
		}
		s.value.SetInt(value)
	}
	return nil
}

func (s setting) isDuration() bool {
	t := s.value.Type()
	return t == reflect.TypeFor[protocol.Duration]() || t == reflect.TypeFor[time.Duration]()
}

// expected describes the values that s takes.
func (s setting) expected() string {
	if choices := strings.Fields(s.tag.Get("oneof")); len(choices) > 0 {
		return "one of " + strings.Join(choices, ", ")
	}
	var bounds string
	switch low, high := s.tag.Get("min"), s.tag.Get("max"); {
	case low != "" && high != "":
		bounds = " from " + low + " to " + high
	case low != "":
		bounds = " of at least " + low
	case high != "":
		bounds = " of at most " + high
	}
	switch {
	case s.isDuration():
		return "a duration" + bounds + " (such as 90s, 15m or a number of seconds)"
	case s.value.CanInt():
		return "a whole number" + bounds
	case s.value.Kind() == reflect.Bool:
		return "true or false"
	}
	return "a single value"
}

func (s setting) refuse(text string) error {
	if s.secret {
		return fmt.Errorf("expected %s", s.expected())
	}
	return fmt.Errorf("expected %s, not %.80q", s.expected(), text)
}

const mask = "***"

var word = regexp.MustCompile(`[\pL\pN]+`)

// discreetly takes a secret out of an error that another package wrote. That
// may quote only a piece, as URL parsers do, so words of the secret go too.
func (s setting) discreetly(err error, text string) error {
	if err == nil || !s.secret {
		return err
	}
	const telling = 4 // a shorter fragment is a coincidence, unless it is a whole word
	words := word.FindAllString(text, -1)
	return errors.New(word.ReplaceAllStringFunc(hide(err.Error(), text), func(said string) string {
		if slices.Contains(words, said) || len(said) >= telling && strings.Contains(text, said) {
			return mask
		}
		return said
	}))
}

// hide masks each secret in message, as it is and as %q spells it.
func hide(message string, secrets ...string) string {
	for _, secret := range secrets {
		if secret != "" {
			quoted := strconv.Quote(secret)
			message = strings.NewReplacer(quoted[1:len(quoted)-1], mask, secret, mask).Replace(message)
		}
	}
	return message
}
