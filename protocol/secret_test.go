package protocol

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestASecretReadsAValueOrAnObject(t *testing.T) {
	for text, want := range map[string]Secret{
		`"a \"value\"\n"`: {Value: "a \"value\"\n"},
		`{"value": "v", "file": true, "mode": "440", "ttl": 60}`: {
			Value: "v", File: true, Mode: "440", TTL: Duration(time.Minute),
		},
		`{"value": "v", "host": "example.com", "username": "git"}`: {Value: "v", Host: "example.com", Username: "git"},
	} {
		var got Secret
		if err := json.Unmarshal([]byte(text), &got); err != nil || got != want {
			t.Errorf("%s: got %#v, %v", text, got, err)
		}
	}
	// A misspelt host would put the value in the guest.
	for _, text := range []string{
		`{"value": "v", "hots": "example.com"}`, `1234`, `["v"]`, `{"value": "v", "mode": 400}`,
	} {
		if json.Unmarshal([]byte(text), new(Secret)) == nil {
			t.Errorf("%s was taken", text)
		}
	}
}

func TestAnUpdateTellsARemovedSecretFromAChangedOne(t *testing.T) {
	var update UpdateRequest
	if err := json.Unmarshal([]byte(`{"secrets": {"OLD": null, "NEW": "value"}}`), &update); err != nil {
		t.Fatal(err)
	}
	if old, listed := update.Secrets["OLD"]; !listed || old != nil || update.Secrets["NEW"].Value != "value" {
		t.Errorf("got %#v", update.Secrets)
	}
}

func TestPrintingARequestShowsNoSecret(t *testing.T) {
	secret := Secret{Value: "hunter2"}
	printed := fmt.Sprintf("%v %+v %+v", secret, CreateRequest{Secrets: map[string]Secret{"A": secret}}, UpdateRequest{
		Secrets: map[string]*Secret{"A": &secret},
	})
	if strings.Contains(printed, secret.Value) {
		t.Error(printed)
	}
}

func TestASecretsFileMode(t *testing.T) {
	for text, want := range map[string]uint32{"": 0o400, "0": 0, "0640": 0o640, "777": 0o777} {
		if got, err := (Secret{Mode: text}).FileMode(); err != nil || got != want {
			t.Errorf("%q: got %o, %v", text, got, err)
		}
	}
}

func TestCheckingOneSecret(t *testing.T) {
	const value, host, invalid, exceeded = "hunter2", "example.com", ErrInvalidRequest, ErrLimitExceeded
	for _, c := range []struct {
		name   string
		secret Secret
		want   error
	}{
		{"_lower_9", Secret{Value: value}, nil},
		{textOf(64), Secret{Value: value}, nil},
		{textOf(65), Secret{Value: value}, invalid},
		{"", Secret{Value: value}, invalid},
		{"9LIVES", Secret{Value: value}, invalid},
		{"../A", Secret{Value: value, File: true}, invalid},
		{"A\n", Secret{Value: value}, invalid},
		{"A=" + value, Secret{Value: value}, invalid},

		{"SHORTEST", Secret{Value: textOf(MinSecretBytes)}, nil},
		{"SHORT", Secret{Value: textOf(MinSecretBytes - 1)}, exceeded},
		{"LONGEST", Secret{Value: textOf(MaxSecretBytes)}, nil},
		{"LONG", Secret{Value: value + textOf(MaxSecretBytes+1-len(value))}, exceeded},
		{"LINES", Secret{Value: value + "\r\n" + value}, nil},
		{"NUL_IN_A_VARIABLE", Secret{Value: value + "\x00"}, invalid},
		{"NUL_IN_A_FILE", Secret{Value: value + "\x00", File: true}, nil},

		{"MODE", Secret{Value: value, File: true, Mode: "440"}, nil},
		{"MODE_OF_A_VARIABLE", Secret{Value: value, Mode: "440"}, invalid},
		{"MODE_NOT_OCTAL", Secret{Value: value, File: true, Mode: "480"}, invalid},
		{"MODE_WITH_SETUID", Secret{Value: value, File: true, Mode: "4755"}, invalid},

		{"BASIC", Secret{Value: value, Host: host + ":8443", Username: textOf(256)}, nil},
		{"BROKERED_FROM_A_FILE", Secret{Value: value + "\r\n", Host: host}, nil},
		{"BROKERED_FILE", Secret{Value: value, Host: host, File: true}, invalid},
		{"TWO_HEADERS", Secret{Value: value + "\r\nX: y", Host: host}, invalid},
		{"WILDCARD", Secret{Value: value, Host: "*." + host}, invalid},
		{"URL", Secret{Value: value, Host: "https://" + host}, invalid},
		{"PLACES", Secret{Value: value, Host: host, Header: textOf(128), Query: "auth[key]"}, nil},
		{"HEADER_WITHOUT_A_HOST", Secret{Value: value, Header: "X-Key"}, invalid},
		{"HEADER_WITH_A_VALUE", Secret{Value: value, Host: host, Header: "X-Key: " + value}, invalid},
		{"LONG_HEADER", Secret{Value: value, Host: host, Header: textOf(129)}, invalid},
		{"TRANSPORT_HEADER", Secret{Value: value, Host: host, Header: "Content-length"}, invalid},
		{"QUERY_WITHOUT_A_HOST", Secret{Value: value, Query: "key"}, invalid},
		{"QUERY_WITH_A_VALUE", Secret{Value: value, Host: host, Query: "key=" + value}, invalid},
		{"LONG_QUERY", Secret{Value: value, Host: host, Query: textOf(129)}, invalid},
		{"USER_WITHOUT_A_HOST", Secret{Value: value, Username: "git"}, invalid},
		{"USER_WITH_A_COLON", Secret{Value: value, Host: host, Username: "git:" + value}, invalid},
		{"USER_WITH_A_LINE_END", Secret{Value: value, Host: host, Username: "git\n"}, invalid},
		{"LONG_USER", Secret{Value: value, Host: host, Username: textOf(257)}, invalid},
	} {
		err := CheckSecrets(map[string]Secret{c.name: c.secret})
		if !errors.Is(err, c.want) || err != nil && strings.Contains(err.Error(), value) {
			t.Errorf("%q: got %v; want %v, and never the value", c.name, err, c.want)
		}
	}
}

func TestSecretsAreLimitedTogether(t *testing.T) {
	for _, full := range []struct{ count, bytes int }{
		{MaxSecrets, MinSecretBytes}, {MaxSecretsBytes / MaxSecretBytes, MaxSecretBytes},
	} {
		secrets := map[string]Secret{}
		for i := range full.count {
			secrets[fmt.Sprint("S", i)] = Secret{Value: textOf(full.bytes)}
		}
		if err := CheckSecrets(secrets); err != nil {
			t.Errorf("%+v: %v", full, err)
		}
		secrets["ONE_MORE"] = Secret{Value: textOf(MinSecretBytes)}
		if err := CheckSecrets(secrets); !errors.Is(err, ErrLimitExceeded) {
			t.Errorf("%+v and one more: got %v", full, err)
		}
	}
}
