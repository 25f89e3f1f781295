package egress

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
)

func TestEntriesReadInPlainForm(t *testing.T) {
	for given, want := range map[string]string{
		"*": "*", "*:443": "*:443", " Example.COM.\r\n": "example.com", "\ufeffexample.com": "example.com",
		"example.com.:0443": "example.com:443", "*.Example.com:8443": "*.example.com:8443", "db": "db",
		"r3---sn_a.example.com": "r3---sn_a.example.com", "Bücher.example": "xn--bcher-kva.example",
		"*.bücher.example。": "*.xn--bcher-kva.example",
		"203.0.113.7":       "203.0.113.7", "203.0.113.7/32:22": "203.0.113.7:22", "203.0.113.7/24": "203.0.113.0/24",
		"203.0.113.0/24:22": "203.0.113.0/24:22",
		"2001:DB8:0::1":     "2001:db8::1", "[2001:db8::1]": "2001:db8::1", "[2001:db8::1]:22": "[2001:db8::1]:22",
		"2001:db8::/32":      "2001:db8::/32",
		"[2001:db8::]/32:22": "[2001:db8::/32]:22", "2001:db8::/32:22": "[2001:db8::/32]:22",
		"::ffff:203.0.113.7": "203.0.113.7", "::ffff:203.0.113.0/120": "203.0.113.0/24",
	} {
		// The plain form is stored, so it must read as itself.
		if got, err := Check([]string{given, want}, nil); err != nil || !slices.Equal(got, []string{want}) {
			t.Errorf("%q: got %q, %v; want %q", given, got, err, want)
		}
	}
}

func TestBadEntriesAreRefused(t *testing.T) {
	for _, given := range []string{
		"", ".", "*.", "**", "*example.com", "a.*.com", ".example.com", "a..com", "a b.com", "a.com,b.com",
		"a.com/path", "user@a.com",
		"a.com:", "a.com:0", "a.com:65536", "a.com:+1", "a.com:https", "a.com:80/", "[a.com]", "[::1", "fe80::1%eth0",
		"1.2.3.4/33",
		"2130706433", "0x7f000001", "0177.0.0.1", "127.1", "*.0.0.1", "１２７.0.0.1", "a\x00.com",
		strings.Repeat("a", 64) + ".com", strings.Repeat("a.", 127) + "com",
	} {
		if got, err := Check([]string{given}, nil); !errors.Is(err, protocol.ErrInvalidRequest) {
			t.Errorf("%q: got %q, %v", given, got, err)
		}
	}
	_, err := Check([]string{"https://me:hunter2@example.com/a"}, nil)
	if err == nil || !strings.Contains(err.Error(), `as in "example.com"`) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("a URL: %v", err)
	}
	_, err = Check(slices.Repeat([]string{"a.com"}, protocol.MaxNetworkEntries+1), nil)
	if !errors.Is(err, protocol.ErrLimitExceeded) {
		t.Errorf("too many: %v", err)
	}
}

func TestCeilingContainsEntries(t *testing.T) {
	for ceiling, cases := range map[string]struct{ within, beyond string }{
		"*":              {"* a.com *.a.com:1 1.2.3.0/24 ::1", ""},
		"*:443":          {"*:443 a.com:443 1.2.3.4:443", "* a.com a.com:80"},
		"a.com":          {"a.com A.com:80", "*.a.com b.a.com ba.com *"},
		"*.a.com":        {"*.a.com b.a.com c.b.a.com:1 *.b.a.com", "a.com ba.com *.com a.com.b.com"},
		"1.2.3.0/24":     {"1.2.3.4:1 1.2.3.128/25 ::ffff:1.2.3.4", "1.2.3.0/23 1.2.4.1 a.com * ::/0"},
		"0.0.0.0/0 ::/0": {"1.2.3.4 2001:db8::/32", "a.com *"},
		"":               {"", "a.com *"},
		"no/entry":       {"", "a.com *"},
	} {
		for _, text := range strings.Fields(cases.within) {
			if _, err := Check([]string{text}, strings.Fields(ceiling)); err != nil {
				t.Errorf("%s in %q: %v", text, ceiling, err)
			}
		}
		for _, text := range strings.Fields(cases.beyond) {
			if _, err := Check([]string{text}, strings.Fields(ceiling)); !errors.Is(err, protocol.ErrLimitExceeded) {
				t.Errorf("%s beyond %q: %v", text, ceiling, err)
			}
		}
	}
}

// registries serves open.test, and has closed closed.test.
type registries struct{ http.Handler }

func (registries) Serves(name string) (bool, error) {
	if name == "closed.test" {
		return true, protocol.ErrPackageDenied.Errorf("packages are offline")
	}
	return name == "open.test", nil
}

func TestRoutes(t *testing.T) {
	now := time.Now()
	allow := func(entries ...string) Rules { return Rules{Allow: entries} }
	secret := []Credential{{Host: "A.test"}}
	for _, c := range []struct {
		rules    Rules
		to       string
		want     route
		refusal  string
		resolves bool
	}{
		{Rules{}, "a.test:443", 0, "berth create --allow a.test", false},
		{allow("a.test"), "a.test:22", direct, "", true},
		{allow("a.test:443"), "a.test:22", 0, "berth update ID --allow a.test:22", true},
		{allow("*.test:22"), "b.a.test:22", direct, "", true},
		{allow("0.0.0.0/0"), "a.test:22", 0, "allow-list", false},
		{Rules{Allow: []string{"*"}, Ceiling: []string{"*:993"}}, "a.test:22", 0, "max_network", true},
		{Rules{Allow: []string{"*"}, Ceiling: []string{}}, "a.test:22", 0, "max_network", false},
		{Rules{Allow: []string{"a.test:1"}, Ceiling: []string{"a.test:2"}}, "a.test:2", 0, "allow-list", false},
		{Rules{Credentials: secret}, "a.test:443", brokered, "", true},
		{Rules{Credentials: secret}, "a.test:80", 0, "allow-list", true},
		{Rules{Credentials: secret, Allow: []string{"*"}}, "a.test:80", direct, "", true},
		{Rules{Credentials: secret, Ceiling: []string{"b.test"}}, "a.test:443", 0, "max_network", false},
		{Rules{Credentials: []Credential{{Host: "a.test:8443"}}}, "a.test:8443", brokered, "", true},
		{Rules{Credentials: []Credential{{Host: "a.test", ExpiresAt: now}}}, "a.test:443", 0, "allow-list", false},
		{Rules{Ceiling: []string{}}, "open.test:80", toRegistry, "", true},
		{allow("*"), "open.test:443", toRegistry, "", true},
		{allow("*"), "open.test:8443", 0, "package registry", true},
		{Rules{Credentials: []Credential{{Host: "open.test"}}}, "open.test:443", toRegistry, "", true},
		{Rules{}, "closed.test:443", 0, "packages are offline", false},
		{allow("*"), "closed.test:443", direct, "", true},
	} {
		p := newPolicy(c.rules, registries{})
		to, _ := parseAuthority(c.to)
		got, err := p.route(to, now)
		if got != c.want || (err == nil) != (c.refusal == "") ||
			err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v to %s: got %d, %v; want %d, %q", c.rules, c.to, got, err, c.want, c.refusal)
		}
		err = p.resolve(to.name, now)
		if (err == nil) != c.resolves || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v resolving %s: %v", c.rules, to.name, err)
		}
	}
}

func TestConfigMistakes(t *testing.T) {
	for want, config := range map[string]Config{
		"allow_internal": {AllowInternal: []string{"*"}},
		"not an address": {Hosts: map[string][]string{"a.test": {"b.test"}}},
		"given once":     {Hosts: map[string][]string{"a.test": {"127.0.0.1"}, "A.test.": {"127.0.0.1"}}},
		"no_proxy":       {NoProxy: []string{"http://a.test"}},
		"must be a URL":  {Proxy: "me:hunter2@127.0.0.1:3128"},
		"no certificate": {CAFile: "egress.go"},
	} {
		_, err := New(config, nil)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", want, err)
		}
	}
}
