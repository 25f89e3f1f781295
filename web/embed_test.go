package web

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/fstest"
)

func TestHandler(t *testing.T) {
	built := handler(fstest.MapFS{
		"dist/.keep":                {},
		"dist/index.html":           {Data: []byte("<title>Berth</title>")},
		"dist/assets/index-4k2f.js": {Data: []byte("start()")},
	})
	unbuilt := handler(fstest.MapFS{"dist/.keep": {}})

	tests := []struct {
		name, method, path string
		handler            http.Handler
		status             int
		contentType, body  string
		cached             bool
	}{
		{"page", "GET", "/", built, 200, "text/html", "<title>Berth</title>", false},
		{"asset", "GET", "/assets/index-4k2f.js", built, 200, "javascript", "start()", true},
		{"missing asset", "GET", "/assets/index-old.js", built, 404, "text/plain", "not found", false},
		{"folder", "GET", "/assets/", built, 404, "text/plain", "not found", false},
		{"path that leaves assets", "GET", "/assets/../index.html", built, 404, "text/plain", "not found", false},
		{"other file", "GET", "/.keep", built, 404, "text/plain", "not found", false},
		{"other method", "POST", "/", built, 405, "text/plain", "GET and HEAD", false},
		{"no bundle", "GET", "/", unbuilt, 503, "text/plain", "make build", false},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			w := httptest.NewRecorder()
			test.handler.ServeHTTP(w, httptest.NewRequest(test.method, test.path, nil))

			if w.Code != test.status || !strings.Contains(w.Body.String(), test.body) {
				t.Errorf("got %d %q, want %d with %q", w.Code, w.Body, test.status, test.body)
			}
			if got := w.Header().Get("Content-Type"); !strings.Contains(got, test.contentType) {
				t.Errorf("Content-Type is %q, want %s", got, test.contentType)
			}
			if got := w.Header().Get("Cache-Control"); strings.Contains(got, "immutable") != test.cached {
				t.Errorf("Cache-Control is %q, want cached = %t", got, test.cached)
			}
			if got := w.Header().Get("Content-Security-Policy"); !strings.Contains(got, "script-src 'self';") {
				t.Errorf("the policy %q does not confine scripts to the page's origin", got)
			}
			if got := w.Header().Get("X-Content-Type-Options"); got != "nosniff" {
				t.Errorf("X-Content-Type-Options is %q", got)
			}
		})
	}
}
