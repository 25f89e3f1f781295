package protocol

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
)

func TestDurationFromJSON(t *testing.T) {
	for text, want := range map[string]time.Duration{
		`"90s"`:      90 * time.Second,
		`"1h30m"`:    90 * time.Minute,
		`" 15m\r\n"`: 15 * time.Minute,
		`"90"`:       90 * time.Second,
		`90`:         90 * time.Second,
		`0.25`:       250 * time.Millisecond,
		`1e3`:        1000 * time.Second,
		`0`:          0,
		`"2562047h"`: 2562047 * time.Hour,
		`null`:       time.Nanosecond, // unchanged
	} {
		d := Duration(time.Nanosecond)
		if err := json.Unmarshal([]byte(text), &d); err != nil || d.Std() != want {
			t.Errorf("%s: got %v, %v; want %v", text, d, err, want)
		}
	}
}

func TestBadDuration(t *testing.T) {
	for _, text := range []string{
		`""`, `"soon"`, `"1d"`, `"-1s"`, `-1`, `"NaN"`, `"Inf"`, `1e10`, `1e999`, `"2562048h"`, `true`, `[1]`,
		`"` + strings.Repeat("x", 1000) + `"`,
	} {
		err := json.Unmarshal([]byte(text), new(Duration))
		if err == nil || !strings.Contains(err.Error(), `such as "90s"`) || len(err.Error()) > 200 {
			t.Errorf("%.40s: got %v", text, err)
		}
	}
}

func TestDurationToJSON(t *testing.T) {
	for d, want := range map[time.Duration]string{
		0: `"0s"`, 90 * time.Second: `"1m30s"`, 1500 * time.Microsecond: `"1.5ms"`,
	} {
		if got, err := json.Marshal(Duration(d)); err != nil || string(got) != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}
