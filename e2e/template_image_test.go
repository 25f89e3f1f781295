package e2e

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// imageLayer is a layer of programs, by path.
func imageLayer(t testing.TB, files map[string]string) v1.Layer {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		Must(t, w.WriteHeader(&tar.Header{Name: path, Mode: 0o755, Size: int64(len(files[path]))}))
		_, err := io.WriteString(w, files[path])
		Must(t, err)
	}
	Must(t, w.Close())
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive.Bytes())), nil
	})
	Must(t, err)
	return layer
}

// hostPrograms returns some of this computer's programs, as files in /bin, and their libraries.
func hostPrograms(t testing.TB, programs ...string) map[string]string {
	files := map[string]string{}
	add := func(to, from string) {
		content, err := os.ReadFile(from)
		Must(t, err)
		files[to] = string(content)
	}
	for _, program := range programs {
		path, err := exec.LookPath(program)
		Must(t, err)
		add("/bin/"+program, path)
		needed, _ := exec.Command("ldd", path).Output() // it fails on a static program
		for _, library := range regexp.MustCompile(`/\S+`).FindAllString(string(needed), -1) {
			add(library, library)
		}
	}
	return files
}

// tinyImage has a few programs, and no /etc/passwd.
func tinyImage(t testing.TB) v1.Image {
	files := hostPrograms(t, "sh", "cat", "id", "ln", "mkdir", "mv", "rm", "sleep")
	maps.Copy(files, map[string]string{
		"/srv/old/kept": "kept\n", "/srv/remade/old": "", "/srv/doomed": "", "/srv/whited-out": "",
	})
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64", Config: v1.Config{
		User: "1234:5678", WorkingDir: "/app", Env: []string{"PATH=/opt/tools:/bin", "GREETING=hello"},
	}})
	Must(t, err)
	img, err = mutate.AppendLayers(img, imageLayer(t, files), imageLayer(t, map[string]string{
		"/srv/.wh.whited-out": "", "/opt/tools/greet": "#!/bin/sh\necho $GREETING\n",
		"/var/lib/dpkg/status": "Package: greet\nStatus: install ok installed\nVersion: 1.0\n",
	}))
	Must(t, err)
	return img
}

var registryLogin = protocol.RegistryCredentials{Username: "builder", Password: "registry-password"}

// imageRegistry is on loopback, and wants registryLogin.
type imageRegistry struct {
	address  string
	requests atomic.Int64
}

func startImageRegistry(t testing.TB) *imageRegistry {
	r, open := &imageRegistry{}, registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.requests.Add(1)
		user, password, _ := request.BasicAuth()
		if user != registryLogin.Username || password != registryLogin.Password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		open.ServeHTTP(w, request)
	}))
	t.Cleanup(server.Close)
	r.address = server.Listener.Addr().String()
	return r
}

// push returns the image's reference.
func (r *imageRegistry) push(t testing.TB, img v1.Image) string {
	reference, err := name.ParseReference(r.address + "/tiny:1")
	Must(t, err)
	Must(t, remote.Write(reference, img,
		remote.WithAuth(&authn.Basic{Username: registryLogin.Username, Password: registryLogin.Password})))
	return reference.String()
}

func dockerSave(t testing.TB, img v1.Image) io.Reader {
	var archive bytes.Buffer
	Must(t, tarball.Write(name.MustParseReference("tiny:1"), img, &archive))
	return &archive
}

// cachedSets returns the folders in the cache of the sets that a record of the tenant default names:
// a root and a base, which in a catalogue follow the template's files.
func cachedSets(t testing.TB, data, record string) (folders []string) {
	cache, err := os.UserCacheDir()
	Must(t, err)
	text, err := os.ReadFile(filepath.Join(data, "bucket/tenants/default", record))
	Must(t, err)
	for _, match := range regexp.MustCompile(`"digest":"([0-9a-f]{64})"`).FindAllSubmatch(text, -1) {
		folders = append(folders, filepath.Join(cache, "berth/sets-v1", string(match[1])))
		_, err := os.Stat(folders[len(folders)-1])
		Must(t, err)
	}
	want := 2
	if record == "templates/record" {
		want = 3
	}
	if len(folders) != want {
		t.Fatalf("%s names %v, want %d sets", record, folders, want)
	}
	return folders
}
