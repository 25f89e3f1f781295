package audit

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"unicode/utf8"

	"github.com/berth-sh/berth/protocol"
)

func TestPatternsMaskAllThatAnyMatches(t *testing.T) {
	redact := Config{Redact: []Pattern{`key-\d+`, `\d{3}-tail`, `ey`}}.Redactor()
	for text, want := range map[string]string{
		"nothing":          "nothing",
		"key-1 and key-22": "*** and ***",
		"a key-123-tail b": "a *** b",
	} {
		if got := redact(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
	for pattern, good := range map[Pattern]bool{
		`sk-\w{2,5}`: true, `\{2`: true, `(`: false, ``: false, `x*`: false, `sk-\w{2`: false,
	} {
		if err := pattern.Check(); good != (err == nil) {
			t.Errorf("checking %q gave %v", pattern, err)
		}
	}
}

func TestEveryTextFieldIsMaskedAndThenBounded(t *testing.T) {
	h := newHost(t, newBucket(t), "one", Config{Commands: true, Redact: []Pattern{`secret-é+-end`}})
	text := "secret-" + strings.Repeat("é", maxCommandBytes) + "-end" + strings.Repeat("é", maxCommandBytes)
	event := protocol.AuditEvent{Paths: slices.Repeat([]string{text}, 100)}
	for _, field := range reflect.ValueOf(&event).Elem().Fields() {
		if field.Type() == reflect.TypeFor[string]() {
			field.SetString(text)
		}
	}
	event.Tenant, event.Session = tenant, "s_1"
	h.Record(event)
	got := h.trail(ofOne, 1)[0]
	data, err := json.Marshal(got)
	check(t, err)
	bounded := got.Truncated && len(data) <= maxPathsBytes+4*maxCommandBytes
	if strings.Contains(string(data), "secret") || !bounded || event.Paths[0] != text {
		t.Errorf("the event has %d bytes: %.2000s", len(data), data)
	}
	valid := utf8.ValidString(got.Command + got.Name)
	if !strings.HasPrefix(got.Command, masked+"é") || len(got.Command) > maxCommandBytes || !valid {
		t.Errorf("the command is %q", got.Command)
	}
}

func TestAMaskedOwnerStillOwnsAndCommandsCanBeLeftOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := DefaultConfig()
		config.Commands, config.Redact = false, []Pattern{`\w+@example\.com`}
		h := newHost(t, newBucket(t), "one", config)
		h.Record(protocol.AuditEvent{
			Kind: protocol.AuditStarted, Tenant: tenant, Session: "s_1", Owner: "ann@example.com", Command: "make",
		})
		check(t, h.settle())
		events, _ := h.streamed(ownedBy("ann@example.com"), protocol.EventsStart)
		if len(events) != 1 || events[0].Owner != masked || events[0].Command != "" {
			t.Errorf("the owner reads %+v", events)
		}
		events, _ = h.streamed(ownedBy(masked), protocol.EventsStart)
		wantNames(t, events)
	})
}
