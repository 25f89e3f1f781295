package protocol

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Duration is a length of time that is never negative. It is written as a
// string such as "90s", and read from such a string or a number of seconds.
type Duration time.Duration

// ParseDuration reads "90s", "1h30m" or a bare number of seconds.
func ParseDuration(text string) (Duration, error) {
	text = strings.TrimSpace(text)
	if d, err := time.ParseDuration(text); err == nil && d >= 0 {
		return Duration(d), nil
	}
	seconds, err := strconv.ParseFloat(text, 64)
	nanos := math.Round(seconds * float64(time.Second))
	if seconds > 0 {
		nanos = max(nanos, 1) // zero often means never
	}
	if err == nil && seconds >= 0 && nanos < math.MaxInt64 {
		return Duration(nanos), nil
	}
	return 0, fmt.Errorf(`%.40q is not a duration: expected a value such as "90s" or "15m", or a number of seconds`,
		text)
}

// Std returns d as the standard library's type.
func (d Duration) Std() time.Duration { return time.Duration(d) }

func (d Duration) String() string { return d.Std().String() }

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDuration(string(text))
	return err
}

// UnmarshalJSON implements [json.Unmarshaler].
func (d *Duration) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var text string
	if json.Unmarshal(data, &text) != nil {
		text = string(data)
	}
	return d.UnmarshalText([]byte(text))
}
