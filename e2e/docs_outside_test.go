package e2e

import (
	"archive/zip"
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
)

// docsToken is the credential that the examples broker, and that the stand-ins for GitHub ask for.
const docsToken = "your-token"

// Every connection of a guest goes to the proxy, which dials only the stand-ins. No name is looked up
// in DNS either, since hosts has every word of the examples that could be one.
const docsSettings = `
egress:
  proxy: %[1]s
  ca_file: %[2]s
  allow_internal: [127.0.0.1]
  hosts: {%[3]s}
packages:
  pypi: {url: "%[4]s/simple", direct: true}
  npm: {url: "%[4]s/npm", direct: true}
  apt: {url: "%[4]s", direct: true}
`

var possibleHostName = regexp.MustCompile(`\b([a-z0-9]+(-[a-z0-9]+)*\.)+[a-z]+\b`)

// startDocsOutside starts the stand-ins for the hosts that the examples name. It returns the URL of
// a proxy that leads only to them, and the settings that keep a berth up to that.
func startDocsOutside(t *testing.T, pages []docsPage) (proxyURL, settings string) {
	var names []string
	for _, page := range pages {
		for _, block := range page.blocks {
			names = append(names, possibleHostName.FindAllString(block.code, -1)...)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)

	// The package cache outlives the test, and must not know this mirror.
	mirror := "/" + rand.Text()
	sites := docsSites(t, mirror)
	plain := httptest.NewServer(sites)
	t.Cleanup(plain.Close)

	authority := servers.NewAuthority(t)
	certificate, err := tls.LoadX509KeyPair(authority.Issue(names...))
	Must(t, err)
	secure := httptest.NewUnstartedServer(sites)
	secure.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	secure.StartTLS()
	t.Cleanup(secure.Close)

	proxy := httptest.NewServer(docsProxy{"80": plain.Listener.Addr(), "443": secure.Listener.Addr()})
	t.Cleanup(proxy.Close)
	hosts := strings.Join(names, ": 127.0.0.1, ") + ": 127.0.0.1"
	return proxy.URL, fmt.Sprintf(docsSettings, proxy.URL, authority.File, hosts, plain.URL+mirror)
}

// docsProxy answers a CONNECT with the stand-in for its port, whatever host it names.
type docsProxy map[string]net.Addr

func (p docsProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	standIn, ok := p[r.URL.Port()]
	if r.Method != http.MethodConnect || !ok {
		http.Error(w, "the docs' examples have no stand-in for "+r.Host, http.StatusBadGateway)
		return
	}
	far, err := net.Dial("tcp", standIn.String())
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer far.Close()
	near, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer near.Close()
	fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(far, buffered)
		_ = far.Close()
	}()
	_, _ = io.Copy(near, far)
}

// docsSites serves example.com, GitHub's API, one private repository, and a PyPI under the path mirror.
func docsSites(t *testing.T, mirror string) http.Handler {
	sites := http.NewServeMux()
	sites.HandleFunc("example.com/{$}", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "<h1>Example Domain</h1>")
	})
	sites.HandleFunc("api.github.com/user", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+docsToken {
			http.Error(w, `{"message": "Requires authentication"}`, http.StatusUnauthorized)
			return
		}
		fmt.Fprintln(w, `{"login": "acme"}`)
	})

	git, repositories := servers.Require(t, "git"), t.TempDir()
	Must(t, exec.Command(git, "init", "--quiet", "--bare", filepath.Join(repositories, "acme/private")).Run())
	backend := &cgi.Handler{
		Path: git, Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + repositories, "GIT_HTTP_EXPORT_ALL=1"},
	}
	sites.HandleFunc("github.com/", func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != docsToken {
			http.Error(w, "Repository not found.", http.StatusNotFound)
			return
		}
		backend.ServeHTTP(w, r)
	})

	const file = "/files/requests-1.0-py3-none-any.whl"
	wheel := emptyRequestsWheel(t)
	sites.HandleFunc(mirror+"/simple/requests/", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<a href="../..%s#sha256=%x">file</a>`, file, sha256.Sum256(wheel))
	})
	sites.HandleFunc(mirror+file, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(wheel) })
	return sites
}

func emptyRequestsWheel(t *testing.T) []byte {
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	for name, content := range map[string]string{
		"METADATA": "Metadata-Version: 2.1\nName: requests\nVersion: 1.0\n",
		"WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"RECORD":   "",
	} {
		file, err := archive.Create("requests-1.0.dist-info/" + name)
		Must(t, err)
		fmt.Fprint(file, content)
	}
	Must(t, archive.Close())
	return wheel.Bytes()
}
