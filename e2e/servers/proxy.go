package servers

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"
)

// Proxy puts a reverse proxy in front of the S3 server that bucketURL names,
// and returns the URL of the same objects through it. Every request goes to
// intercept, which may fail it, hold it or pass it on to the server.
func Proxy(
	t testing.TB, bucketURL string, intercept func(w http.ResponseWriter, r *http.Request, server http.Handler),
) string {
	t.Helper()
	bucket, err := url.Parse(bucketURL)
	if err != nil {
		t.Fatal(err)
	}
	query := bucket.Query()
	endpoint, err := url.Parse(query.Get("endpoint"))
	if err != nil || endpoint.Hostname() != loopback {
		t.Fatalf("%q is not a test server's endpoint", query.Get("endpoint"))
	}
	// This keeps the Host header, which the request's signature covers.
	server := httputil.NewSingleHostReverseProxy(endpoint)
	server.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	transport := new(http.Transport)
	server.Transport = transport
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		intercept(w, r, server)
	}))
	t.Cleanup(func() {
		proxy.CloseClientConnections()
		proxy.Close()
		transport.CloseIdleConnections()
	})
	query.Set("endpoint", proxy.URL)
	bucket.RawQuery = query.Encode()
	return bucket.String()
}
