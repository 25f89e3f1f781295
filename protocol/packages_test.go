package protocol

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

func TestPackagesReadAModeOrAnObject(t *testing.T) {
	for text, want := range map[string]Packages{
		`"offline"`:                          {Mode: PackagesOffline},
		`"allowed"`:                          {Mode: PackagesAllowed},
		`null`:                               {},
		`{"mode": "allowed", "deny": ["x"]}`: {Mode: PackagesAllowed, Deny: []string{"x"}},
	} {
		var got Packages
		if err := json.Unmarshal([]byte(text), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
	for text, mention := range map[string]string{
		`"online"`: "online", `{"denny": ["x"]}`: "denny", `true`: "bool", `{"deny": "x"}`: "deny",
	} {
		if err := json.Unmarshal([]byte(text), new(Packages)); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("%s: got %v, want a mention of %s", text, err, mention)
		}
	}
}
