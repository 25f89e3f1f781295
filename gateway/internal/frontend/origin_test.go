package frontend

import "testing"

func TestOriginAllows(t *testing.T) {
	for _, c := range []struct {
		setting Origin
		origin  string
		want    bool
	}{
		{"*", "https://anything.example", true},
		{"https://app.example.com", "https://app.example.com", true},
		{" HTTPS://App.Example.com:443/ ", "https://app.example.com", true},
		{"http://[::1]:80", "http://[::1]", true},
		{"https://app.example.com", "http://app.example.com", false},
		{"https://app.example.com", "https://app.example.com:8443", false},
		{"https://app.example.com", "https://app.example.com.other.example", false},
		{"https://app.example.com", "null", false},
		{"https://*.example.com", "https://a.b.example.com", true},
		{"https://*.example.com:8443", "https://a.example.com:8443", true},
		{"https://*.example.com", "https://example.com", false},
		{"https://*.example.com", "https://notexample.com", false},
		{"https://*.example.com", "http://a.example.com", false},
		{"https://*.example.com", "https://a.example.com:8443", false},
	} {
		if err := c.setting.Check(); err != nil {
			t.Error(err)
		}
		if got := c.setting.allows(c.origin); got != c.want {
			t.Errorf("%q allows %q: %t", c.setting, c.origin, got)
		}
	}
}

func TestOriginsThatCouldNeverMatchAreRefused(t *testing.T) {
	for _, setting := range []Origin{
		"", "null", "example.com", "localhost:3000", "*.example.com", "https://*", "https://a.*.example.com",
		"https://example.com/app", "https://example.com?x", "https://user@example.com", "https://example.com:port",
	} {
		if setting.Check() == nil {
			t.Errorf("%q was accepted", setting)
		}
	}
}
