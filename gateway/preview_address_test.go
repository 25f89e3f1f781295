package gateway

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func (s *previewSite) preview(request protocol.PreviewRequest) (preview *protocol.Preview, origin, host string) {
	s.Helper()
	preview, err := s.api.CreatePreview(s.Context(), previewSession, request)
	s.must(err)
	origin, _, _ = strings.Cut(preview.URL, "/?")
	_, host, _ = strings.Cut(origin, "://")
	return preview, origin, host
}

func TestGuestLearnsItsAddressFromEachRequest(t *testing.T) {
	const own = "the preview's origin"
	ownDomain := func(c *Config) { c.Previews.Domain = "preview.test" }
	secure := func(c *Config) { c.Previews.Scheme = "https" }
	for name, c := range map[string]struct {
		set               func(*Config)
		header, value     string
		public, forwarded bool
	}{
		"a plain request":     {forwarded: true},
		"another page's":      {header: "Origin", value: "https://app.test", forwarded: true},
		"its own Origin":      {header: "Origin", value: own},
		"its own Referer":     {header: "Referer", value: own},
		"another domain":      {set: ownDomain},
		"HTTPS":               {set: secure},
		"public, with Origin": {set: ownDomain, header: "Origin", value: own, public: true, forwarded: true},
		"public, over HTTPS":  {set: secure, header: "Referer", value: own, public: true, forwarded: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newPreviewSite(t, mirrorGuest, func(config *Config) {
				if c.set != nil {
					c.set(config)
				}
			})
			preview, origin, host := s.preview(protocol.PreviewRequest{Port: 8000, PublicHost: c.public})
			scheme, _, _ := strings.Cut(origin, ":")
			headers := []string{
				"Forwarded", "host=forged", "X-Forwarded-Host", "forged", "X_Forwarded_Host", "forged",
				"X-Forwarded-For", "forged", "X-Real-IP", "forged", "Berth-Preview-Origin", "forged",
			}
			seenOrigin := "http://localhost:8000"
			if c.public {
				seenOrigin = origin
			}
			_, seenHost, _ := strings.Cut(seenOrigin, "://")
			wanted := []string{"\nHost: " + seenHost + "\n", "Berth-Preview-Origin: " + origin + "\r"}
			if c.header != "" {
				headers = append(headers, c.header, strings.Replace(c.value, own, origin, 1))
				wanted = append(wanted, "\n"+c.header+": "+strings.Replace(c.value, own, seenOrigin, 1)+"\r")
			}
			if c.forwarded {
				wanted = append(wanted, "X-Forwarded-Host: "+host+"\r", "X-Forwarded-Proto: "+scheme+"\r",
					`Forwarded: host="`+host+`";proto=`+scheme+"\r")
			}
			_, seen := s.get(strings.Replace(preview.URL, "https:", "http:", 1), headers...)
			for _, want := range wanted {
				if !strings.Contains(seen, want) {
					t.Errorf("the guest lacks %q in\n%s", want, seen)
				}
			}
			leaked := strings.Contains(seen, "forged") || strings.Contains(seen, "eyJ")
			if leaked || strings.Contains(seen, "Forwarded") != c.forwarded {
				t.Errorf("the guest got\n%s", seen)
			}
		})
	}
}

func TestRedirectToThePublicAddressCarriesTheLink(t *testing.T) {
	s := newPreviewSite(t, mirrorGuest)
	l := s.link(8000, 0)
	response, _ := s.get(l.url + "&location=" + url.QueryEscape(l.origin+"/next"))
	if got := response.Header.Get("Location"); got != l.origin+"/next?berth_preview="+l.token {
		t.Errorf("it leads to %s", got)
	}
}

func TestDirectRequestsAreForProgramsOnly(t *testing.T) {
	s := newPreviewSite(t, mirrorGuest, func(c *Config) { c.AllowedOrigins = append(c.AllowedOrigins, "*") })
	const name = protocol.PreviewHostHeader
	preview, _, _ := s.preview(protocol.PreviewRequest{Port: 8000})
	host := preview.DirectHeaders[name]
	_, token, _ := strings.Cut(preview.DirectURL, "=")

	response, seen := s.get(preview.DirectURL+"&cache-control=max-age%3D9", name, host, "Accept", "text/html",
		"Authorization", "Bearer "+s.token)
	if !strings.Contains(seen, "Host: localhost:8000") || strings.Contains(seen, "eyJ") {
		t.Errorf("the guest got\n%s", seen)
	}
	header := response.Header
	sandboxed := header.Get("Content-Security-Policy") == "sandbox"
	if header.Get("Cache-Control") != "no-store" || !sandboxed || len(response.Cookies()) > 0 {
		t.Errorf("the answer has %v", header)
	}
	if _, body := s.get(preview.DirectURL); strings.Contains(body, "localhost:8000") {
		t.Errorf("without the header, the gateway's origin served\n%s", body)
	}
	for want, headers := range map[protocol.Code][]string{
		protocol.ErrOriginNotAllowed: {name, host, "Sec-Fetch-Site", "same-origin"},
		protocol.ErrInvalidRequest:   {name, "example.test"},
		protocol.ErrTokenInvalid:     {name, strings.Replace(host, "8000", "8001", 1)},
	} {
		if got := s.code(preview.DirectURL, headers...); got != want {
			t.Errorf("%q: got %q, want %q", headers, got, want)
		}
	}
	if got := s.code(s.url, name, host, "Cookie", "berth-preview="+token); got != protocol.ErrTokenMissing {
		t.Errorf("a cookie in place of the link gets %q", got)
	}
	preflight := s.open(http.MethodOptions, preview.DirectURL, nil, "Origin", "https://app.test",
		"Access-Control-Request-Method", "GET", "Access-Control-Request-Headers", "accept,berth-preview-host")
	if preflight.StatusCode != http.StatusForbidden || preflight.Header.Get("Access-Control-Allow-Origin") != "" {
		t.Errorf("a preflight gets %s and %v", preflight.Status, preflight.Header)
	}
}

func TestPreviewClientStaysWithItsPreview(t *testing.T) {
	s := newPreviewSite(t, mirrorGuest)
	preview, origin, _ := s.preview(protocol.PreviewRequest{Port: 8000})
	_, query, _ := strings.Cut(preview.URL, "?")
	web := s.api.PreviewClient(preview)
	for location, want := range map[string]string{
		"next?a=1":                          "/a%2Fb/next?a=1&" + query,
		origin:                              "/?" + query,
		"http://localhost:8000//other.test": "/.//other.test?" + query,
		"http://other.test/":                "http://other.test/",
	} {
		response, err := web.Get("/a%2Fb/?location=" + url.QueryEscape(location))
		s.must(err)
		seen, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		if got := response.Header.Get("Location"); got != want || !strings.HasPrefix(string(seen), "GET /a%2Fb/?loc") {
			t.Errorf("%s became %s, and the guest got\n%s", location, got, seen)
		}
	}
	if _, err := web.Get("http://other.test/"); err == nil || !strings.Contains(err.Error(), "takes a path") {
		t.Errorf("an address gives %v", err)
	}
}
