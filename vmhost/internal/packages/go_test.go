package packages

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/module"
	"golang.org/x/mod/sumdb"
	"golang.org/x/mod/sumdb/dirhash"
	"golang.org/x/mod/sumdb/note"

	"github.com/berth-sh/berth/protocol"
)

const (
	goProxy = "https://proxy.golang.org/"
	lookups = goProxy + sumDBFolder + "/lookup/"
)

// A goMirror has a checksum database, which signs with a key of its own.
type goMirror struct {
	*mirror
	t       *testing.T
	key     string
	lists   map[string]string
	records map[string]string
}

func newGoMirror(t *testing.T) *goMirror {
	signer, key, err := note.GenerateKey(rand.Reader, sumDBHost)
	must(t, err)
	m := &goMirror{mirror: newMirror(t), t: t, key: key, lists: map[string]string{}, records: map[string]string{}}
	database := sumdb.NewServer(sumdb.NewTestServer(signer, func(name, version string) ([]byte, error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if record, ok := m.records[name+" "+version]; ok {
			return []byte(record), nil
		}
		return nil, fs.ErrNotExist
	}))
	m.sumDB = http.StripPrefix("/go/"+sumDBFolder, database).ServeHTTP
	m.put("/go/"+sumDBFolder+"/supported", "")
	return m
}

// publishModule returns the hash of the zip file, whose package sub prints the version.
func (m *goMirror) publishModule(name, version, requirements string) string {
	return m.publishFiles(name, version, map[string]string{
		"go.mod":     "module " + name + "\n" + requirements,
		"sub/sub.go": "package sub\nconst Version = `" + version + "`\n",
	})
}

func (m *goMirror) publishFiles(name, version string, files map[string]string) string {
	hash := func(files map[string]string) string {
		sum, err := dirhash.Hash1(slices.Collect(maps.Keys(files)), func(path string) (io.ReadCloser, error) {
			return io.NopCloser(strings.NewReader(files[path])), nil
		})
		must(m.t, err)
		return sum
	}
	packed := map[string]string{}
	for path, content := range files {
		packed[name+"@"+version+"/"+path] = content
	}
	escaped, err := module.EscapePath(name)
	must(m.t, err)
	folder := "/go/" + escaped + "/@v/"
	m.lists[name] += version + "\n"
	m.put(folder+"list", m.lists[name])
	m.put(folder+version+".info", fmt.Sprintf(`{"Version": "%s", "Origin": {"URL": "%s"}}`, version, m.URL))
	m.put(folder+version+".mod", files["go.mod"])
	m.put(folder+version+".zip", zipOf(m.t, packed))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.records[name+" "+version] = fmt.Sprintf("%s %s %s\n%[1]s %[2]s/go.mod %[4]s\n",
		name, version, hash(packed), hash(map[string]string{"go.mod": files["go.mod"]}))
	return hash(packed)
}

// newGo has go's own GOPROXY, and its own checksum database but for the key.
func (m *goMirror) newGo() *client {
	return newClient(m.t, "go", map[string]string{"go.mod": "module app\ngo 1.21\n"},
		"GOSUMDB="+m.key, "GOFLAGS=-modcacherw")
}

func TestGoGetsWhatThePolicyAllows(t *testing.T) {
	t.Parallel()
	m := newGoMirror(t)
	sum := m.publishModule("example.test/Tool", "v1.0.0", "require example.test/dep v1.0.0\n")
	m.publishModule("example.test/Tool", "v1.1.0", "")
	m.publishModule("example.test/dep", "v1.0.0", "")
	m.publishModule("example.test/tampered", "v1.0.0", "")
	m.put("/go/example.test/tampered/@v/v1.0.0.zip", zipOf(t, map[string]string{"other": ""}))
	cache, source := newCache(t, m.config()), m.URL+"/go"
	goTool := m.newGo()

	// Only the go.mod of dep is needed.
	g := guestWith(t, cache, protocol.Packages{
		Allow: []string{"go:example.test/tool<1.1", "go:example.test/dep>=1.5", "go:example.test/tampered"},
	})
	goTool.moveTo(g)
	goTool.run(true, "get example.test/Tool/sub", "added example.test/Tool v1.0.0")
	if got := g.recordedAmong("go example.test/Tool v1.0.0 allowed " + source); len(got) > 1 {
		t.Errorf("go's guesses were recorded: %q", got)
	}
	goTool.run(false, "get example.test/other", "Berth: example.test/other is not in the session's packages.allow")
	goTool.run(false, "get example.test/Tool@v1.1.0", "Berth: example.test/Tool v1.1.0 does not match")
	goTool.run(false, "get example.test/tampered",
		"Berth: example.test/tampered v1.0.0 does not match the registry's h1")
	g.recordedAmong("go example.test/other refused", "go example.test/Tool v1.1.0 refused",
		"go example.test/tampered v1.0.0 failed "+source)
	if !strings.Contains(goTool.read("go.sum"), sum) || len(m.asked("/tile/")) == 0 {
		t.Errorf("go did not check %s against the database", sum)
	}
	if n := len(m.asked("other")) + len(m.asked("/sub/")); n > 0 {
		t.Errorf("the upstream heard %d times of names that are refused", n)
	}

	g = guestWith(t, cache, protocol.Packages{RequireHashes: true})
	goTool.moveTo(g)
	goTool.run(true, "mod download example.test/Tool")
	g.recordedAmong("go example.test/Tool v1.0.0 allowed cache")
	goTool.run(false, "get example.test/Tool@v1.1.0", "must come from go.sum or have its hash in packages.allow")

	must(t, os.Remove(filepath.Join(goTool.project, "go.sum")))
	goTool.write(filepath.Join(goTool.project, "go.mod"), "module app\ngo 1.21\n")
	pinned := protocol.Packages{RequireHashes: true, Allow: []string{"go:example.test/Tool#" + sum}}
	goTool.moveTo(guestWith(t, cache, pinned))
	goTool.run(true, "mod download example.test/Tool@v1.0.0")
	goTool.run(false, "mod download example.test/Tool@v1.1.0", "Berth: ")
}

func TestGoDownloadsAToolchain(t *testing.T) {
	t.Parallel()
	m := newGoMirror(t)
	version := "v0.0.1-go1.99.0." + runtime.GOOS + "-" + runtime.GOARCH
	m.publishFiles(goToolchain, version, map[string]string{
		"go.mod": "module " + goToolchain + "\n",
		"bin/go": "#!/bin/sh\necho the newer one\n", "bin/gofmt": "", "pkg/tool/any": "", "lib/any": "",
	})
	goTool := m.newGo()
	goTool.env = append(goTool.env, "GOTOOLCHAIN=go1.99.0")
	g := guestWith(t, newCache(t, m.config()), protocol.Packages{RequireHashes: true})
	goTool.moveTo(g)
	// Go does not read -modcacherw before it has switched.
	t.Cleanup(func() {
		must(t, filepath.WalkDir(goTool.home, func(path string, _ fs.DirEntry, _ error) error {
			return os.Chmod(path, 0o700)
		}))
	})
	goTool.run(true, "version", "the newer one")
	g.recordedAmong("go " + goToolchain + " " + version + " allowed " + m.URL + "/go")
}

func TestAModulesPathReachesNoServerOfTheGuestsChoice(t *testing.T) {
	m := newGoMirror(t)
	config := m.config()
	config.GoPrivate = []string{"*.corp.test"}
	g := guestWith(t, newCache(t, config), protocol.Packages{})
	for _, file := range []string{"latest", "v/list", "v/main.info", "v/v1.0.0.mod", "v/v1.0.0.zip"} {
		g.want(404, "packages.go_fetch_from", goProxy+"outside.test/data/@"+file)
		g.want(404, "does not have", goProxy+"github.com/a/b/@"+file)
		g.want(404, "does not have", goProxy+"git.corp.test/secret/@"+file)
	}
	g.want(404, "packages.go_fetch_from", lookups+"outside.test/data@v1.0.0")
	g.want(404, "GONOSUMDB", lookups+"git.corp.test/secret@v1.0.0")
	for _, r := range m.asked("@") {
		isOutside := strings.Contains(r.URL.Path, "outside.test")
		if mayFetch := r.Header.Get("Disable-Module-Fetch") != "true"; mayFetch == isOutside {
			t.Errorf("%s: fetching allowed is %v", r.URL, mayFetch)
		}
		if strings.Contains(r.URL.Path, "/lookup/") && !strings.Contains(r.URL.Path, "github.com") {
			t.Errorf("the database was asked for %s", r.URL)
		}
	}
	g.recordedAmong("go outside.test/data failed " + m.URL + "/go")
}

func TestGoFilesWithoutChecksums(t *testing.T) {
	m := newGoMirror(t)
	m.publishModule("a.test", "v1.0.0", "")
	m.handle("/go/"+sumDBFolder+"/supported", http.NotFound)
	cache := newCache(t, m.config())
	g := guestWith(t, cache, protocol.Packages{})
	g.want(200, "sub.go", goProxy+"a.test/@v/v1.0.0.zip")
	g.want(404, "add sum.golang.org to packages.go.file_hosts", lookups+"a.test@v1.0.0")
	if info := g.want(200, "v1.0.0", goProxy+"a.test/@v/v1.0.0.info"); strings.Contains(info, m.URL) {
		t.Errorf("the guest was told %s", info)
	}
	g = guestWith(t, cache, protocol.Packages{RequireHashes: true})
	g.want(403, "no SHA-256", goProxy+"a.test/@v/v1.0.0.zip")
	g.want(403, "no SHA-256", goProxy+"a.test/@v/v1.0.0.mod")
	if n := len(m.asked("/supported")); n != 1 {
		t.Errorf("the upstream was asked %d times whether it has a database", n)
	}
}

// handlerTransport answers for every host, with no connection.
type handlerTransport struct{ http.Handler }

func (h handlerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	h.ServeHTTP(recorder, r)
	response := recorder.Result()
	response.Request = r
	return response, nil
}

// The public proxy has no copy of the database, and keeps large files elsewhere.
func TestThePublicGoProxyIsFollowedToItsOtherHosts(t *testing.T) {
	m := newGoMirror(t)
	m.publishModule("a.test", "v1.0.0", "")
	cache := newCache(t, Config{Mode: protocol.PackagesAllowed})
	public := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Host == sumDBHost:
			r.URL.Path = "/" + sumDBFolder + r.URL.Path
		case strings.HasPrefix(r.URL.Path, "/sumdb/"):
			http.NotFound(w, r)
			return
		case r.URL.Host == goHost && strings.HasSuffix(r.URL.Path, ".zip"):
			http.Redirect(w, r, "https://storage.googleapis.com"+r.URL.Path, http.StatusFound)
			return
		}
		r.URL.Path = "/go" + r.URL.Path
		m.ServeHTTP(w, r)
	})
	cache.proxied.RegisterProtocol("https", handlerTransport{public})
	cache.proxied.DialContext = func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("the test makes no connection")
	}
	g := guestWith(t, cache, protocol.Packages{RequireHashes: true})
	g.want(200, "sub.go", goProxy+"a.test/@v/v1.0.0.zip")
	g.recorded("go a.test v1.0.0 allowed https://proxy.golang.org")
}

func TestWrongGoFilesAreNeitherSentNorKept(t *testing.T) {
	m := newGoMirror(t)
	m.publishModule("a.test", "v1.0.0", "")
	g := guestWith(t, newCache(t, m.config()), protocol.Packages{})
	const zipFile, lookup = "a.test/@v/v1.0.0.zip", "/go/" + sumDBFolder + "/lookup/a.test@v1.0.0"
	m.put(lookup, "<html>")
	g.want(424, "cannot be read", goProxy+zipFile)
	m.handle(lookup, nil)
	m.put("/go/a.test/@v/v1.0.0.mod", "module other.test\n")
	g.want(424, "go.mod of a.test v1.0.0 does not match", goProxy+"a.test/@v/v1.0.0.mod")

	withHeaders := func(headers ...zip.FileHeader) string {
		var packed bytes.Buffer
		archive := zip.NewWriter(&packed)
		for _, header := range headers {
			_, err := archive.CreateRaw(&header)
			must(t, err)
		}
		must(t, archive.Close())
		return packed.String()
	}
	wordy := zip.FileHeader{Name: "a", Comment: strings.Repeat("a", 1<<16-1)}
	for why, content := range map[string]string{
		"not a valid zip":       "junk",
		"two files of one name": withHeaders(zip.FileHeader{Name: "a"}, zip.FileHeader{Name: "a"}),
		"more than go allows":   withHeaders(zip.FileHeader{Name: "a", UncompressedSize64: 1 << 30}),
		"too long":              withHeaders(slices.Repeat([]zip.FileHeader{wordy}, maxZipListBytes>>16+1)...),
	} {
		m.put("/go/"+zipFile, content)
		g.want(424, why, goProxy+zipFile)
	}
	m.publishModule("a.test", "v1.0.0", "")
	g.want(200, "sub.go", goProxy+zipFile)

	m.Close()
	g.want(200, "sub.go", goProxy+zipFile)
}

func TestOnlyWellFormedGoAndCratePathsGoUpstream(t *testing.T) {
	m := newMirror(t)
	g := guestWith(t, newCache(t, m.config()), protocol.Packages{})
	for _, address := range []string{
		goProxy + "a.test/%2e%2e/@v/list", goProxy + "a.test/b%3Fc/@latest", goProxy + "a.test/A/@v/list",
		goProxy + "a.test/@v/main.zip", goProxy + "a.test/@v/v2.0.0.mod", goProxy + "a.test/@v/v1.0.0.txt",
		goProxy + "sumdb/other.test/supported", lookups + "a.test@main", lookups + "a.test",
		goProxy + sumDBFolder + "/tile/8/data/000", goProxy + sumDBFolder + "/tile/8/0/%2e%2e",
		"https://index.crates.io/ab/cd/other", "https://index.crates.io/2/%2e%2e", "https://index.crates.io/",
		"https://static.crates.io/crates/a/%2e%2e/download", "https://static.crates.io/crates/a/b-1.0.0.crate",
		"https://pypi.org/pypi/%2e%2e/1/json",
	} {
		g.want(404, "only package indexes and files", address)
	}
	if asked := m.asked(""); len(asked) > 0 {
		t.Errorf("the upstream was asked for %s", asked[0].URL)
	}
}
