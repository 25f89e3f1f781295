package gateway

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

func TestPreviewLinkOpensOnePortOfOneSession(t *testing.T) {
	s := newPreviewSite(t, mirrorGuest)
	l := s.link(8000, 0)
	if want := strings.Replace(s.url, "127.0.0.1", "8000-s-abcdefghijklmnopqrst.localhost", 1); l.origin != want {
		t.Errorf("the link is %s, want it under %s", l.url, want)
	}
	for address, want := range map[string]protocol.Code{
		l.url: "",
		strings.Replace(l.url, "-s-a", "-S_A", 1):              "",
		strings.Replace(l.url, ".localhost", ".localhost.", 1): "",
		strings.Replace(l.url, "8000-", "8001-", 1):            protocol.ErrTokenInvalid,
		strings.Replace(l.url, "8000-", "08000-", 1):           protocol.ErrTokenInvalid,
		strings.Replace(l.url, "-s-a", "-s-b", 1):              protocol.ErrTokenInvalid,
		l.url[:len(l.url)-1]:                                   protocol.ErrTokenInvalid,
		l.origin + "/?berth_preview=" + s.token:                protocol.ErrTokenInvalid,
		l.origin + "/":                                         protocol.ErrTokenMissing,
		l.origin + "/healthz":                                  protocol.ErrTokenMissing,
		l.origin + "/v1/sessions":                              protocol.ErrTokenMissing,
		s.link(9, 0).url:                                       protocol.ErrPortClosed,
	} {
		if got := s.code(address, "Authorization", "Bearer "+s.token); got != want {
			t.Errorf("%s: got %q, want %q", address, got, want)
		}
	}
	got := s.code(s.url+"/v1/sessions/"+previewSession, "Authorization", "Bearer "+l.token)
	if got != protocol.ErrTokenInvalid {
		t.Errorf("as an API token, the link's gets %q", got)
	}
	_, body := s.get(s.url+"/healthz?berth_preview="+l.token, "Cookie", l.cookie, "X-Forwarded-Host",
		l.origin[len("http://"):])
	if body != "ok\n" {
		t.Errorf("the console's origin served %q", body)
	}
	s.mint.Add(1)
	if got := s.open(http.MethodPost, l.url, nil).StatusCode; got != http.StatusUnauthorized {
		t.Errorf("a revoked link gets status %d", got)
	}
	if got := s.code(s.link(8000, 0).url); got != "" {
		t.Errorf("a link made after the revocation gets %q", got)
	}
}

func TestPreviewRequestIsChecked(t *testing.T) {
	s := newPreviewSite(t, mirrorGuest)
	for request, want := range map[protocol.PreviewRequest]protocol.Code{
		{}: protocol.ErrInvalidRequest, {Port: -1}: protocol.ErrInvalidRequest,
		{Port: 65536}:      protocol.ErrInvalidRequest,
		{Port: 80, TTL: 1}: protocol.ErrInvalidRequest,
		{Port: 80, TTL: protocol.Duration(7*24*time.Hour + 1)}: protocol.ErrLimitExceeded,
	} {
		if _, err := s.api.CreatePreview(t.Context(), previewSession, request); !errors.Is(err, want) {
			t.Errorf("%+v: got %v, want %s", request, err, want)
		}
	}
	_, visitor := s.user(cluster.Principal{Scopes: []protocol.Scope{protocol.ScopeAttach}, Session: previewSession},
		10*time.Minute)
	preview, err := visitor.CreatePreview(t.Context(), previewSession, protocol.PreviewRequest{Port: 80})
	if err != nil || time.Until(preview.ExpiresAt) > 10*time.Minute {
		t.Errorf("a link outlasts the session's token that made it: %+v, %v", preview, err)
	}
}

func TestPreviewOriginBehindAProxy(t *testing.T) {
	for _, c := range []struct {
		set             func(*Config)
		host, forwarded string
		want            string
	}{
		{func(*Config) {}, "berth.test", "https", "https://80-s-1.localhost/"},
		{func(c *Config) {
			c.Previews.Domain = " Preview.Test. "
		}, "berth.test:81", "", "http://80-s-1.preview.test:81/"},
		{func(c *Config) { c.Previews.Scheme = "https" }, "berth.test:81", "", "https://80-s-1.localhost/"},
		{func(c *Config) {
			c.Previews.Scheme, c.Previews.Port = "https", 8443
		}, "berth.test", "http", "https://80-s-1.localhost:8443/"},
	} {
		s := newPreviewSite(t, mirrorGuest, c.set)
		body, _ := io.ReadAll(s.open(http.MethodPost, "http://"+c.host+"/v1/sessions/s_1/previews",
			strings.NewReader(`{"port": 80}`),
			"Authorization", "Bearer "+s.token, "X-Forwarded-Proto", c.forwarded).Body)
		if !strings.Contains(string(body), `"`+c.want+"?") {
			t.Errorf("got %s, want %s", body, c.want)
		}
	}
}

func TestBrowserTradesThePreviewLinkForACookie(t *testing.T) {
	s := newPreviewSite(t, mirrorGuest)
	l := s.link(8000, 0)
	page := l.origin + "//a%2Fb?x=1;2&y"
	response, _ := s.get(page+"&berth_preview="+l.token, "Sec-Fetch-Mode", "navigate", "Sec-Fetch-Dest", "document")
	kept := slices.ContainsFunc(response.Cookies(), func(c *http.Cookie) bool {
		return c.Name+"="+c.Value == l.cookie && c.Secure && c.HttpOnly && c.Partitioned &&
			c.SameSite == http.SameSiteNoneMode
	})
	if response.Header.Get("Location") != page || !kept {
		t.Errorf("a tab is answered with %v", response.Header)
	}

	frame := []string{"Sec-Fetch-Mode", "navigate", "Sec-Fetch-Dest", "iframe", "Sec-Fetch-Site", "cross-site"}
	response, _ = s.get(l.url+"&q=</script>", frame...)
	step := response.Header.Get("Location")
	if _, body := s.get(step, frame...); !strings.Contains(body, "did not keep") || strings.Contains(step, l.token) {
		t.Errorf("without the cookie, %s gives %s", step, body)
	}
	frame = append(frame, "Cookie", l.cookie)
	_, body := s.get(step, frame...)
	if !strings.Contains(body, "location.replace(") || strings.Count(body, "</script>") != 1 {
		t.Errorf("with the cookie, %s gives %s", step, body)
	}
	if response, _ := s.get(l.origin+"/?berth_enter=guess", frame...); response.StatusCode != http.StatusForbidden {
		t.Errorf("a frame that did not come by the link gets %s", response.Status)
	}
	if s.dials.Load() != 0 {
		t.Error("one of these requests went to the guest")
	}
}

func TestPreviewCookieServesOnlyItsOwnPages(t *testing.T) {
	s := newPreviewSite(t, mirrorGuest)
	l, other := s.link(8000, 0), s.link(9, 0)
	for _, c := range []struct {
		headers []string
		allowed bool
	}{
		{nil, true},
		{[]string{"Origin", l.origin}, true},
		{[]string{"Sec-Fetch-Site", "same-origin", "Origin", "null"}, true},
		{[]string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"}, true},
		{[]string{"Sec-Fetch-Site", "same-site", "Sec-Fetch-Dest", "document", "Referer", other.origin + "/"}, false},
		{[]string{"Sec-Fetch-Site", "same-site", "Sec-Fetch-Dest", "script"}, false},
		{[]string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "iframe"}, false},
		{[]string{"Origin", other.origin}, false},
		{[]string{"Origin", "null"}, false},
	} {
		got := s.code(l.origin, append(c.headers, "Cookie", other.cookie+"; "+l.cookie)...)
		if c.allowed && got != "" || !c.allowed && got != protocol.ErrOriginNotAllowed {
			t.Errorf("%q: got %q", c.headers, got)
		}
	}
	if got := s.code(l.origin, "Cookie", other.cookie); got != protocol.ErrTokenMissing {
		t.Errorf("another preview's cookie gets %q", got)
	}
	if got := s.code(l.origin, "Cookie", l.cookie, "Service-Worker", "script"); got != protocol.ErrForbidden {
		t.Errorf("a service worker gets %q", got)
	}
}

func TestGuestGetsNothingOfBerths(t *testing.T) {
	s := newPreviewSite(t, mirrorGuest)
	l := s.link(8000, 0)
	_, seen := s.get(l.origin+"/a%2Fb?x=1;2&berth_preview="+l.token+"&y",
		"Cookie", "a=1; "+l.cookie+"; berth-preview=old; b=2", "Authorization", "Bearer "+s.token, "Origin", l.origin,
		"Referer", l.url+"&z", "X-Original-Uri", l.url, "X-Forwarded-Host", "proxy.test", "Sec-WebSocket-Protocol",
		"chat, berth.token."+s.token)
	for _, want := range []string{
		"GET /a%2Fb?x=1;2&y\n", "Host: localhost:8000\n", "Cookie: a=1; b=2\r", "Origin: http://localhost:8000\r",
		"Referer: http://localhost:8000/?z\r", "Sec-Websocket-Protocol: chat\r",
	} {
		if !strings.Contains(seen, want) {
			t.Errorf("the guest lacks %q in\n%s", want, seen)
		}
	}
	_, more := s.get(l.url, "Authorization", "Bearer "+s.link(9, 0).token, "Referer",
		"https://app.test/?src="+url.QueryEscape(s.link(9, 0).url))
	seen += more
	if strings.Contains(seen, "eyJ") || strings.Contains(seen, "proxy.test") {
		t.Errorf("the guest got\n%s", seen)
	}
	_, seen = s.get(l.url, "Authorization", "Bearer the-apps-own", "Origin", "https://app.test")
	if !strings.Contains(seen, "the-apps-own") || !strings.Contains(seen, "https://app.test") {
		t.Errorf("the app's own headers are not in\n%s", seen)
	}
}

func TestGuestsAnswerStaysInItsOrigin(t *testing.T) {
	s := newPreviewSite(t, mirrorGuest)
	l := s.link(8000, 0)
	for _, c := range []struct{ name, value, want string }{
		{"Set-Cookie", "a=1; Path=/; dOmain = localhost; HttpOnly", "a=1; Path=/; HttpOnly"},
		{"Set-Cookie", "__Host-berth-preview=x; Secure; Path=/", ""},
		{"Set-Cookie", "=berth-preview=x", ""},
		{"Clear-Site-Data", `"cookies"`, ""},
		{"X-Accel-Redirect", "/internal", ""},
		{"Cache-Control", "public, max-age=5, s-maxage=9", "max-age=5, private"},
		{"Location", "http://localhost:8000/next?a=1#b", l.origin + "/next?a=1#b"},
		{"Location", "//127.0.0.1:8000/", l.origin + "/"},
		{"Location", "http://localhost:9000/", "http://localhost:9000/"},
		{"Location", "next", "next"},
	} {
		response, _ := s.get(l.origin+"/?"+url.Values{c.name: {c.value}}.Encode(), "Cookie", l.cookie)
		if got := response.Header.Get(c.name); got != c.want {
			t.Errorf("%s: %q became %q, want %q", c.name, c.value, got, c.want)
		}
	}
	for location, want := range map[string]string{
		"next?a=1":         l.origin + "/next?a=1&berth_preview=" + l.token,
		`/\other.test/`:    l.origin + "/%5Cother.test/?berth_preview=" + l.token,
		"//other.test/":    "//other.test/",
		"https:other.test": "https:other.test",
	} {
		response, _ := s.get(l.url + "&location=" + url.QueryEscape(location))
		if response.Header.Get("Location") != want {
			t.Errorf("by the link, %q became %q", location, response.Header.Get("Location"))
		}
	}
}

func TestPreviewErrorIsAPageForBrowsers(t *testing.T) {
	s := newPreviewSite(t, mirrorGuest)
	l := s.link(9, 0)
	response, body := s.get(l.origin, "Cookie", l.cookie, "Accept", "text/html")
	if response.StatusCode != http.StatusConflict || !strings.Contains(body, "<h1>Nothing is listening yet") ||
		!strings.Contains(body, "&lt;b&gt;listens") {
		t.Errorf("%s: %s", response.Status, body)
	}
}
