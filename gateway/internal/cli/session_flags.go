package cli

import (
	"reflect"
	"strings"

	"github.com/spf13/pflag"

	"github.com/berth-sh/berth/protocol"
)

// sessionFlags are what both create and update take besides the settings.
type sessionFlags struct {
	ttl     *protocol.Duration
	allow   []string
	secrets *[]string
}

// addSessionFlags also adds a flag for each of [protocol.Settings] that the request, a pointer, has a field for.
func addSessionFlags(flags *pflag.FlagSet, request any) *sessionFlags {
	for setting := range reflect.TypeFor[protocol.Settings]().Fields() {
		field := reflect.ValueOf(request).Elem().FieldByName(setting.Name)
		name, _, _ := strings.Cut(setting.Tag.Get("json"), ",")
		if help := setting.Tag.Get("help"); help != "" && field.IsValid() {
			addSettingFlag(flags, field, strings.ReplaceAll(name, "_", "-"), help)
		}
	}
	s := &sessionFlags{secrets: addSecretFlag(flags)}
	flags.Var(optionalDurationFlag(&s.ttl), "ttl", "delete it this long after it is created, awake or not; 0 is never")
	flags.Var(entriesFlag(&s.allow), "allow",
		"let it connect to `NAME[:PORT]`, *.NAME, a range or '*'; may be repeated, or \"none\"")
	return s
}

func addSettingFlag(flags *pflag.FlagSet, field reflect.Value, name, help string) {
	switch into := field.Addr().Interface().(type) {
	case **protocol.Duration:
		flags.Var(optionalDurationFlag(into), name, help)
	case *bool:
		flags.BoolVar(into, name, false, help)
	case *int:
		flags.IntVar(into, name, 0, help)
	default:
		flags.Var(trimmedFlag(field.Addr().Convert(reflect.TypeFor[*string]()).Interface().(*string)), name, help)
	}
}

// applyTo copies what was given into a request for a new session.
func (s *sessionFlags) applyTo(r *protocol.CreateRequest) (err error) {
	if s.ttl != nil {
		r.TTL = *s.ttl
	}
	if s.allow != nil {
		r.Network = &protocol.Network{Allow: withoutNone(s.allow)}
	}
	r.Secrets, err = parseSecrets(*s.secrets)
	return err
}
