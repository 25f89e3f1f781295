package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/text"
)

const jsonFlagUsage = "print JSON, for scripts"

// Trim removes what copying and text editors leave around a value.
func Trim(value string) string { return strings.TrimSpace(text.Decode(value)) }

// Getenv returns a variable, trimmed.
func Getenv(name string) string { return Trim(os.Getenv(name)) }

// parsedFlag stores each value as it is given, and shows no default.
type parsedFlag struct {
	kind string
	set  func(string) error
}

func (f parsedFlag) Type() string           { return f.kind }
func (f parsedFlag) String() string         { return "" }
func (f parsedFlag) Set(value string) error { return f.set(value) }

func trimmedFlag[T ~string](into *T) pflag.Value {
	return parsedFlag{"string", func(value string) error {
		*into = T(Trim(value))
		return nil
	}}
}

// durationFlag reads a duration as the API does.
func durationFlag(into *protocol.Duration) pflag.Value {
	return parsedFlag{"duration", func(value string) error { return into.UnmarshalText([]byte(value)) }}
}

// optionalDurationFlag leaves *into nil unless it is given.
func optionalDurationFlag(into **protocol.Duration) pflag.Value {
	return parsedFlag{"duration", func(value string) error {
		*into = new(protocol.Duration)
		return (*into).UnmarshalText([]byte(value))
	}}
}

var errNotAPair = errors.New("expected KEY=VALUE")

// pairsFlag adds each KEY=VALUE to a new map. Values are kept exactly.
func pairsFlag(into *map[string]string) pflag.Value {
	*into = map[string]string{}
	return parsedFlag{"stringArray", func(pair string) error {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || Trim(key) == "" {
			return errNotAPair
		}
		(*into)[Trim(key)] = value
		return nil
	}}
}

// pathsFlag leaves *into nil, which allows every path, unless it is given. "none" adds no path.
func pathsFlag(into *[]string) pflag.Value {
	return parsedFlag{"stringArray", func(path string) error {
		*into = withoutNone(append(*into, Trim(path)))
		return nil
	}}
}

// entriesFlag may be repeated, and may have commas.
func entriesFlag(into *[]string) pflag.Value {
	return parsedFlag{"stringArray", func(value string) error {
		for entry := range strings.SplitSeq(value, ",") {
			*into = append(*into, Trim(entry))
		}
		return nil
	}}
}

// withoutNone never returns nil.
func withoutNone(entries []string) []string {
	return slices.DeleteFunc(append([]string{}, entries...), func(entry string) bool { return entry == "none" })
}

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
		name, _, _ := strings.Cut(strings.ReplaceAll(setting.Tag.Get("json"), "_", "-"), ",")
		help := setting.Tag.Get("help")
		if help != "" && field.IsValid() {
			addSettingFlag(flags, field, name, help)
		}
	}
	s := &sessionFlags{secrets: addSecretFlag(flags)}
	flags.Var(optionalDurationFlag(&s.ttl), "ttl", "delete it this long after it is created, awake or not; 0 is never")
	flags.Var(entriesFlag(&s.allow), "allow",
		"let it connect to `NAME[:PORT]`, *.NAME, a range or '*'; may be repeated, or \"none\"")
	return s
}

// addLimitFlags adds a flag for each limit. Where zero asks for a default it is the least, and otherwise one is:
// zero reads as "no cap", but the API takes it as not given.
func addLimitFlags(flags *pflag.FlagSet, limits *protocol.Limits, least int) {
	flags.Var(numberFlag(&limits.VCPUs, least), "vcpus", "virtual CPUs")
	flags.Var(numberFlag(&limits.MemoryMiB, least), "memory", "memory in `MiB`")
	flags.Var(numberFlag(&limits.DiskMiB, least), "disk", "disk in `MiB`")
	flags.Var(numberFlag(&limits.Processes, least), "processes", "how many processes and threads may run at once")
	flags.Var(numberFlag(&limits.CPUPercent, least), "cpu-percent", "its share of the host, where 100 is one core")
	flags.Var(numberFlag(&limits.CPUSeconds, least), "cpu-seconds", "how much CPU each command may use")
	flags.Var(numberFlag(&limits.OutputBytes, 1), "output-bytes", "how many `BYTES` of each output are retained")
	flags.Var(numberFlag(&limits.FileMiB, 1), "file-mib", "how many `MiB` one upload or download may have")
	flags.Var(numberFlag(&limits.NetworkMiB, 1), "network-mib", "how many `MiB` it may ever send and receive")
	flags.Var(numberFlag(&limits.NetworkKiBPerSecond, 1), "network-kib-per-second",
		"how many `KiB` it may send and receive in a second")
	flags.Var(numberFlag(&limits.PackagesMiB, 1), "packages-mib", "how many `MiB` of packages it may ever download")
}

func numberFlag(into *int, least int) pflag.Value {
	return parsedFlag{"int", func(value string) error {
		number, err := strconv.Atoi(Trim(value))
		if err != nil || number < least {
			return fmt.Errorf("expected a whole number from %d up", least)
		}
		*into = number
		return nil
	}}
}

// addSettingFlag reads a value into a field of any plain type, or a pointer to one, as the API would.
func addSettingFlag(flags *pflag.FlagSet, field reflect.Value, name, help string) {
	into := field.Addr().Interface()
	if plain, isBool := into.(*bool); isBool {
		flags.BoolVar(plain, name, false, help)
		return
	}
	of := field.Type()
	if of.Kind() == reflect.Pointer {
		of = of.Elem()
	}
	kind := of.Kind().String()
	if of == reflect.TypeFor[protocol.Duration]() {
		kind = "duration"
	}
	flags.Var(parsedFlag{kind, func(value string) error {
		given := []byte(Trim(value))
		if kind == "string" || kind == "duration" {
			given, _ = json.Marshal(string(given)) // any text can be quoted
		}
		return json.Unmarshal(given, into)
	}}, name, help)
}
