package packages

import (
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/berth-sh/berth/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sha256Of(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func integrityOf(content string) string {
	sum := sha512.Sum512([]byte(content))
	return "sha512-" + base64.StdEncoding.EncodeToString(sum[:])
}

// A mirror is an upstream for all the registries.
type mirror struct {
	*httptest.Server
	mu       sync.Mutex
	handlers map[string]http.HandlerFunc
	requests []*http.Request
	sumDB    http.HandlerFunc // or nil
}

func newMirror(t *testing.T) *mirror {
	m := &mirror{handlers: map[string]http.HandlerFunc{}}
	m.Server = httptest.NewServer(m)
	t.Cleanup(m.Close)
	return m
}

func (m *mirror) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	m.requests = append(m.requests, r)
	handler := m.handlers[r.URL.Path]
	if handler == nil && strings.Contains(r.URL.Path, "/sumdb/") {
		handler = m.sumDB
	}
	m.mu.Unlock()
	if handler == nil {
		handler = http.NotFound
	}
	handler(w, r)
}

func (m *mirror) handle(path string, handler http.HandlerFunc) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.handlers[path] = handler
}

func (m *mirror) put(path, content string) {
	m.handle(path, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		fmt.Fprint(w, content)
	})
}

// asked returns the requests whose paths contain part.
func (m *mirror) asked(part string) []*http.Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.requests), func(r *http.Request) bool {
		return !strings.Contains(r.URL.Path, part)
	})
}

func (m *mirror) config() Config {
	return Config{Mode: protocol.PackagesAllowed, Upstreams: Upstreams{
		PyPI: Upstream{URL: m.URL + "/simple/"}, NPM: Upstream{URL: m.URL + "/npm"}, Apt: Upstream{URL: m.URL},
		Go: Upstream{URL: m.URL + "/go"}, Crates: Upstream{URL: m.URL + "/crates"},
	}}
}

// publish lists a project's only file, and returns the URL by which a guest asks for it.
func (m *mirror) publish(name, content string) string {
	file := name + "-1.0.tar.gz"
	m.put("/simple/"+name+"/", fmt.Sprintf(`<a href="/files/%s#sha256=%s">`, file, sha256Of(content)))
	m.put("/files/"+file, content)
	return "https://files.pythonhosted.org/packages/source/" + name[:1] + "/" + name + "/" + file
}

func newCache(t *testing.T, config Config) *Cache {
	return newCacheIn(t, config, Environment{Dir: t.TempDir()})
}

func newCacheIn(t *testing.T, config Config, env Environment) *Cache {
	cache, err := New(config, env)
	must(t, err)
	cache.streamAfter = forever
	t.Cleanup(cache.Close)
	return cache
}

// A guest reaches a handler over loopback, whatever the host in its URL.
type guest struct {
	t       *testing.T
	handler *Handler
	server  *httptest.Server
	events  chan protocol.AuditEvent
}

func newGuest(t *testing.T, cache *Cache, options Options) *guest {
	g := &guest{t: t, events: make(chan protocol.AuditEvent, 1000)}
	var err error
	options.Policy, err = cache.ResolvePolicy(options.Tenant, &options.Policy)
	must(t, err)
	options.Record = func(event protocol.AuditEvent) { g.events <- event }
	g.handler = cache.Open(options)
	g.server = httptest.NewServer(g.handler)
	t.Cleanup(g.server.Close)
	return g
}

func guestWith(t *testing.T, cache *Cache, policy protocol.Packages) *guest {
	return newGuest(t, cache, Options{Policy: policy})
}

func (g *guest) open(method, address string, headers ...string) *http.Response {
	g.t.Helper()
	parsed, err := url.Parse(address)
	must(g.t, err)
	request, err := http.NewRequest(method, g.server.URL+parsed.RequestURI(), nil)
	must(g.t, err)
	request.Host = parsed.Host
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := g.server.Client().Do(request)
	must(g.t, err)
	g.t.Cleanup(func() { response.Body.Close() })
	return response
}

// want returns the body of an answer with that status, which mentions the text.
func (g *guest) want(status int, text, address string, headers ...string) string {
	g.t.Helper()
	response := g.open(http.MethodGet, address, headers...)
	body, err := io.ReadAll(response.Body)
	must(g.t, err)
	if response.StatusCode != status || !strings.Contains(string(body), text) {
		g.t.Fatalf("%s: got %s %.600s, want %d with %.200q", address, response.Status, body, status, text)
	}
	return string(body)
}

func summary(e protocol.AuditEvent) string {
	return strings.Join(strings.Fields(fmt.Sprintln(e.Registry, e.Name, e.Version, e.Result, e.Source)), " ")
}

// recorded takes the next event, and compares its summary.
func (g *guest) recorded(want string) protocol.AuditEvent {
	g.t.Helper()
	e := <-g.events
	got := summary(e)
	if got != want || e.Kind != protocol.AuditPackage {
		g.t.Errorf("recorded %q (%+v), want %q", got, e, want)
	}
	return e
}
