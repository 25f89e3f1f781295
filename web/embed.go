// Package web serves the console from the bundle that `make build` puts
// in dist.
package web

import (
	"bytes"
	"embed"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"time"
)

//go:embed all:dist
var bundle embed.FS

// contentSecurityPolicy lets the page run its own scripts and reach its own
// origin only. It can frame nothing, and turn no string into markup.
// Inline styles are allowed because xterm.js colours cells with them.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; " +
	"img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

var securityHeaders = map[string]string{
	"Content-Security-Policy":      contentSecurityPolicy,
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Permissions-Policy":           "camera=(), geolocation=(), microphone=()",
	"Referrer-Policy":              "no-referrer",
	"X-Content-Type-Options":       "nosniff",
	"X-Frame-Options":              "DENY",
}

const notBuilt = "This berth binary was built without its web page. Run `make build`, then start it again.\n" +
	"The API and `berth shell` work without the page."

// Handler serves the page at / and its files under /assets/. Their names carry
// a hash of their content, so they alone may be cached. Without a bundle, /
// answers 503 and says how to build one.
func Handler() http.Handler { return handler(bundle) }

func handler(files fs.FS) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range securityHeaders {
			w.Header().Set(name, value)
		}
		w.Header().Set("Cache-Control", "no-cache")
		switch {
		case r.Method != http.MethodGet && r.Method != http.MethodHead:
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "The page answers GET and HEAD only.", http.StatusMethodNotAllowed)
		case r.URL.Path == "/":
			servePage(w, r, files)
		case strings.HasPrefix(r.URL.Path, "/assets/"):
			serveAsset(w, r, files)
		default:
			http.NotFound(w, r)
		}
	})
}

func servePage(w http.ResponseWriter, r *http.Request, files fs.FS) {
	page, err := fs.ReadFile(files, "dist/index.html")
	if err != nil {
		http.Error(w, notBuilt, http.StatusServiceUnavailable)
		return
	}
	http.ServeContent(w, r, "index.html", time.Time{}, bytes.NewReader(page))
}

func serveAsset(w http.ResponseWriter, r *http.Request, files fs.FS) {
	asset, err := fs.ReadFile(files, "dist"+r.URL.Path)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Cache-Control", "public, max-age=31536000, immutable")
	http.ServeContent(w, r, path.Base(r.URL.Path), time.Time{}, bytes.NewReader(asset))
}
