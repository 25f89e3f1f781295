package packages

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestCredentialsStayWithTheirOrigin(t *testing.T) {
	m, files := newMirror(t), newMirror(t)
	file := m.publish("a", "content")
	m.handle("/files/a-1.0.tar.gz", http.RedirectHandler(files.URL+"/blob", http.StatusFound).ServeHTTP)
	files.put("/blob", "content")
	config := m.config()
	config.PyPI = Upstream{
		URL: strings.Replace(m.URL, "://", "://me:hunter2@", 1) + "/simple", FileHosts: []string{files.URL},
	}
	g := guestWith(t, newCache(t, config), protocol.Packages{})
	g.want(200, "content", file)
	g.recorded("pypi a 1.0 allowed " + m.URL + "/simple")
	for _, r := range m.asked("") {
		if user, password, _ := r.BasicAuth(); user != "me" || password != "hunter2" {
			t.Errorf("%s was asked for as %q", r.URL, user)
		}
	}
	if header := files.asked("/blob")[0].Header; header.Get("Authorization")+header.Get("Referer") != "" {
		t.Errorf("another port of the same host got %v", header)
	}
}

func TestAnIndexCannotAimTheHostElsewhere(t *testing.T) {
	m, other := newMirror(t), newMirror(t)
	g := guestWith(t, newCache(t, m.config()), protocol.Packages{})
	linked, redirected, renamed := m.publish("a", ""), m.publish("b", ""), m.publish("c", "")
	m.put("/simple/a/", fmt.Sprintf(`<a href="%s/a-1.0.tar.gz">`, other.URL))
	m.handle("/files/b-1.0.tar.gz", http.RedirectHandler(other.URL, http.StatusFound).ServeHTTP)
	m.put("/simple/c/", `{"files": [{"filename": "c-1.0.tar.gz", "url": "/admin"}]}`)
	m.put("/npm/d", fmt.Sprintf(`{"versions": {"1.0.0": {"dist": {"tarball": "%s/admin"}}}}`, m.URL))
	g.want(403, "file_hosts", linked)
	g.want(403, "file_hosts", redirected)
	g.want(404, "does not have", renamed)
	g.want(424, "no hash", "https://registry.npmjs.org/d/-/d-1.0.0.tgz")
	if n := len(other.asked("")) + len(m.asked("/admin")); n > 0 {
		t.Errorf("%d requests went astray", n)
	}
}

func TestFileHostsMatchWholeOrigins(t *testing.T) {
	pattern, _ := parseOrigin("*.Files.test")
	for text, want := range map[string]bool{
		"https://a.files.test:443": true, "a.b.files.test": true,
		"http://a.files.test": false, "a.files.test:8443": false, "afiles.test": false,
		"a.files.test.other.test": false,
	} {
		if to, _ := parseOrigin(text); to.within(pattern) != want {
			t.Errorf("%s: want %v", text, want)
		}
	}
}

func TestTenantsDoNotShareWhatTheirCredentialsFetch(t *testing.T) {
	m := newMirror(t)
	file := m.publish("private", "content")
	m.handle("/files/private-1.0.tar.gz", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer acme" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, "content")
	})
	own := newMirror(t)
	own.publish("private", "its own")
	config := m.config()
	config.PyPI.Token = "operator"
	config.Tenants = map[string]Upstreams{
		"acme": {PyPI: Upstream{Token: "acme"}}, "rival": {PyPI: Upstream{Token: "rival"}},
		"apart": {PyPI: Upstream{URL: own.URL + "/simple"}},
	}
	cache := newCache(t, config)
	newGuest(t, cache, Options{Tenant: "acme"}).want(200, "content", file)
	newGuest(t, cache, Options{Tenant: "rival"}).want(424, "401", file)
	newGuest(t, cache, Options{Tenant: "plain"}).want(424, "401", file)
	newGuest(t, cache, Options{Tenant: "apart"}).want(200, "its own", file)
	if n := len(m.asked("/simple/")); n != 3 {
		t.Errorf("three tenants fetched the index %d times", n)
	}
	if got := own.asked("")[0].Header.Get("Authorization"); got != "" {
		t.Errorf("a tenant's upstream got %q", got)
	}
}

func TestTheProxyIsUsedUnlessAnUpstreamIsDirect(t *testing.T) {
	m, proxy := newMirror(t), newMirror(t)
	file := proxy.publish("a", "by proxy")
	m.put("/npm/b", `{"name": "direct"}`)
	config := m.config()
	config.NPM.Direct = true
	g := guestWith(t, newCacheIn(t, config, Environment{Dir: t.TempDir(), Proxy: proxy.URL}), protocol.Packages{})
	g.want(200, "by proxy", file)
	g.want(200, "direct", "https://registry.npmjs.org/b")
}

func TestAnUpstreamsCertificateMustBeTrusted(t *testing.T) {
	m := newMirror(t)
	secure := httptest.NewUnstartedServer(m)
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	config, file := m.config(), m.publish("a", "content")
	config.PyPI.URL = secure.URL + "/simple"
	words := guestWith(t, newCache(t, config), protocol.Packages{}).want(424, "could not fetch", file)
	if strings.Contains(words, "127.0.0.1") {
		t.Errorf("the guest was told %q", words)
	}
	config.CAFile = filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(config.CAFile, pem.EncodeToMemory(&pem.Block{
		Type: "CERTIFICATE", Bytes: secure.Certificate().Raw,
	}), 0o600))
	guestWith(t, newCache(t, config), protocol.Packages{}).want(200, "content", file)
}
