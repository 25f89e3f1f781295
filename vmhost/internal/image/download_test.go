package image

import (
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/berth-sh/berth/protocol"
)

func toolFrom(manager string) download {
	return download{
		InstalledPackage: protocol.InstalledPackage{Manager: manager, Name: "tool", Version: "1"},
		file:             "tool-1.zip", sha256: fmt.Sprintf("%x", sha256.Sum256([]byte("the tool"))),
	}
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func withLogin(url string) string { return strings.Replace(url, "://", "://me:hunter2@", 1) }

func wantTool(t *testing.T, from registry, manager string) {
	t.Helper()
	if content, err := from.fetch(t.Context(), toolFrom(manager)); err != nil || string(content) != "the tool" {
		t.Errorf("got %q, %v", content, err)
	}
}

func TestWheelComesThroughTheIndexAndItsLoginStaysThere(t *testing.T) {
	elsewhere := serve(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "the tool", r.Header.Get("Authorization"))
	})
	index := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "hunter2" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if r.URL.Path == "/redirected/tool/tool-1.zip" {
			http.Redirect(w, r, elsewhere, http.StatusFound)
			return
		}
		fmt.Fprint(w, map[string]string{
			"/redirected/tool/": `<a href="tool-1.zip">new</a>`,
			"/relative/tool/":   `<a href="tool-0.zip">old</a><a href="../../files/tool-1.zip#sha256=0">new</a>`,
			"/absolute/tool/":   `<a href="http://` + r.Host + `/files/tool-1.zip">new</a>`,
			"/elsewhere/tool/":  `<a href="` + elsewhere + `/tool-1.zip?a=1&amp;b=2">new</a>`,
			"/files/tool-1.zip": "the tool",
		}[r.URL.Path])
	})
	for _, path := range []string{"/relative", "/absolute/", "/elsewhere", "/redirected"} {
		wantTool(t, registry{url: withLogin(index) + path}, "pip")
	}
}

func TestTarballComesFromABusyPrivateRegistry(t *testing.T) {
	var asked atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if asked.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else if r.URL.Path == "/npm/tool/-/tool-1.zip" && r.Header.Get("Authorization") == "Bearer token" {
			fmt.Fprint(w, "the tool")
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	certificate := &pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}
	must(t, os.WriteFile(authority, pem.EncodeToMemory(certificate), 0o600))
	wantTool(t, registry{url: server.URL + "/npm/", authorization: "Bearer token", caFile: authority}, "npm")
}

func TestFailedDownloadSaysWhatToDoWithoutThePassword(t *testing.T) {
	index := withLogin(serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasPrefix(r.URL.Path, "/missing"):
			http.NotFound(w, r)
		case strings.HasPrefix(r.URL.Path, "/tampered"):
			fmt.Fprint(w, `<a href="tool-1.zip">`)
		case strings.HasPrefix(r.URL.Path, "/endless"):
			_, _ = w.Write(make([]byte, maxDownloadBytes+1))
		case strings.HasPrefix(r.URL.Path, "/broken"):
			panic(http.ErrAbortHandler)
		}
	}))
	for url, want := range map[string]string{
		index + "/missing":               "it answered 404 Not Found",
		index + "/empty":                 "it does not list tool-1.zip",
		index + "/tampered":              "is not the file that was released",
		index + "/endless":               "larger than 64 MiB",
		index + "/broken":                "EOF",
		"http://me:hunter2/@mirror.test": "not an http or https URL",
		"/srv/wheels":                    "not an http or https URL",
	} {
		_, err := registry{url: url, variable: "PIP_INDEX_URL"}.fetch(t.Context(), toolFrom("pip"))
		for _, text := range []string{"download tool 1 from", want, "PIP_INDEX_URL names another mirror"} {
			wantError(t, err, text)
		}
		if strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("got %v", err)
		}
	}
}

func TestRegistriesAreTheHosts(t *testing.T) {
	files := fstest.MapFS{
		"etc/pip.conf": {Data: []byte("[global]\nindex-url = https://system.test\ncert=/pip.pem\n")},
		"home/me/.config/pip/pip.conf": {Data: []byte(
			"\ufeff[global]\r\nindex-url = https://mine.test/simple\r\n[search]\r\nindex-url = https://no.test\r\n")},
		"home/me/.npmrc": {Data: []byte("registry=\"https://npm.test/a/b/\"\n; registry=https://no.test\n" +
			"//npm.test/a/:_authToken=${TOKEN}\n//other.test/:_auth=bWU6cHc=\n")},
	}
	for name, c := range map[string]struct {
		files    fstest.MapFS
		env      map[string]string
		pip, npm registry
	}{
		"none": {pip: registry{url: "https://pypi.org/simple"}, npm: registry{url: "https://registry.npmjs.org"}},
		"files": {
			files, map[string]string{"HOME": "/home/me", "TOKEN": "t0ken"},
			registry{url: "https://mine.test/simple", caFile: "/pip.pem"},
			registry{url: "https://npm.test/a/b/", authorization: "Bearer t0ken"},
		},
		"variables": {
			files, map[string]string{
				"HOME": "/home/me", "PIP_INDEX_URL": "https://env.test", "NPM_CONFIG_REGISTRY": "https://other.test",
			},
			registry{url: "https://env.test", caFile: "/pip.pem"},
			registry{url: "https://other.test", authorization: "Basic bWU6cHc="},
		},
	} {
		got := hostRegistries(c.files, func(name string) string { return c.env[name] })
		c.pip.variable, c.npm.variable = "PIP_INDEX_URL", "npm_config_registry"
		if got["pip"] != c.pip || got["npm"] != c.npm {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
