package oci

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/berth-sh/berth/protocol"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

// sample has a layer packed with gzip and one with zstd. This package does not look into them.
func sample(architecture string) v1.Image {
	img := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: architecture,
		Config: v1.Config{User: "7:8", WorkingDir: "/app", Env: []string{"A=b=c", "bare"}},
	}))
	for i, packing := range []compression.Compression{compression.GZip, compression.ZStd} {
		img = must(mutate.AppendLayers(img, must(tarball.LayerFromOpener(func() (io.ReadCloser, error) {
			return io.NopCloser(strings.NewReader([]string{"lower ", "upper"}[i])), nil
		}, tarball.WithCompression(packing)))))
	}
	return img
}

func forTwoPlatforms() v1.ImageIndex {
	var images []mutate.IndexAddendum
	for _, architecture := range []string{"arm64", "amd64"} {
		images = append(images, mutate.IndexAddendum{Add: sample(architecture),
			Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}}})
	}
	return mutate.AppendManifests(empty.Index, images...)
}

func readAll(t *testing.T, img *Image) (string, error) {
	var text strings.Builder
	for n := range img.Layers() {
		if err := img.ReadLayer(t.Context(), n, func(layer io.Reader) error {
			_, err := io.CopyN(&text, layer, 5) // the rest is still checked
			return err
		}); err != nil {
			return "", err
		}
	}
	return text.String(), nil
}

func wantSample(t *testing.T, img *Image) {
	t.Helper()
	id := must(sample("amd64").ConfigName())
	if img.Digest != id.String() || img.User != "7:8" || img.Workdir != "/app" || len(img.Env) != 1 ||
		img.Env["A"] != "b=c" {
		t.Errorf("got %+v", img)
	}
	if text := must(readAll(t, img)); text != "lowerupper" {
		t.Errorf("the layers hold %q", text)
	}
}

func readArchive(t *testing.T, archive []byte) (*Image, error) {
	spool := must(os.Create(filepath.Join(t.TempDir(), "spool")))
	t.Cleanup(func() { _ = spool.Close() })
	return ReadArchive(t.Context(), bytes.NewReader(archive), spool)
}

func saved(images ...v1.Image) []byte {
	tagged := map[name.Reference]v1.Image{}
	for i, img := range images {
		tagged[must(name.NewTag("sample:"+strings.Repeat("v", i+1)))] = img
	}
	var archive bytes.Buffer
	check(tarball.MultiRefWrite(tagged, &archive))
	return archive.Bytes()
}

// laidOut is a tar of a layout with an index in its index, after change has had its folder.
func laidOut(t *testing.T, change func(dir string)) []byte {
	dir := t.TempDir()
	check(must(layout.Write(dir, empty.Index)).AppendIndex(forTwoPlatforms()))
	change(dir)
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	check(w.AddFS(os.DirFS(dir)))
	check(w.Close())
	return archive.Bytes()
}

func blobPath(dir string, digest v1.Hash) string {
	return filepath.Join(dir, "blobs/sha256", digest.Hex)
}

func TestArchivesOfEitherKind(t *testing.T) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	must(w.Write(saved(sample("amd64"))))
	check(w.Close())
	lower := must(must(sample("amd64").Layers())[0].Digest())
	for kind, archive := range map[string][]byte{
		"DockerSave": saved(sample("amd64")), "Gzipped": packed.Bytes(), "Layout": laidOut(t, func(string) {}),
		"LinkedLayer": laidOut(t, func(dir string) {
			check(os.Rename(blobPath(dir, lower), filepath.Join(dir, "moved")))
			check(os.Symlink("../../moved", blobPath(dir, lower)))
		}),
	} {
		t.Run(kind, func(t *testing.T) { wantSample(t, must(readArchive(t, archive))) })
	}
}

func TestBadArchivesAreRefused(t *testing.T) {
	img := sample("amd64")
	lower, config := must(must(img.Layers())[0].Digest()), must(img.ConfigName())
	var huge bytes.Buffer
	check(tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "layer", Size: MaxBytes + 1}))
	for want, archive := range map[string][]byte{
		"not a whole tar":   bytes.Repeat([]byte("text"), 500),
		"neither the index": nil,
		"unexpected EOF":    saved(img)[:600],
		"at most 10 GiB":    huge.Bytes(),
		"holds 2 images":    saved(img, sample("arm64")),
		`for "linux/arm64"`: saved(sample("arm64")),
		"lacks the file":    laidOut(t, func(dir string) { check(os.Remove(blobPath(dir, lower))) }),
		"its digest is not": laidOut(t, func(dir string) {
			check(os.WriteFile(blobPath(dir, lower), []byte("lower!"), 0o600))
		}),
		"it has another digest": laidOut(t, func(dir string) {
			check(os.WriteFile(blobPath(dir, config), []byte("{}"), 0o600))
		}),
		"at most 4 MiB": laidOut(t, func(dir string) {
			check(os.Truncate(filepath.Join(dir, "index.json"), maxJSONBytes+1))
		}),
	} {
		read, err := readArchive(t, archive)
		if err == nil {
			_, err = readAll(t, read)
		}
		wantError(t, err, want)
	}
	bomb := must(readArchive(t, saved(img)))
	bomb.left = 8
	_, err := readAll(t, bomb)
	wantError(t, err, "at most 10 GiB")
}

func TestPullSignsInOnlyAsItIsTold(t *testing.T) {
	open := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "ci" || password != "secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		open.ServeHTTP(w, r)
	}))
	defer server.Close()
	host := server.Listener.Addr().String()
	transport := server.Client().Transport
	check(remote.WriteIndex(must(name.ParseReference(host+"/app:1")), forTwoPlatforms(),
		remote.WithTransport(transport), remote.WithAuth(&authn.Basic{Username: "ci", Password: "secret"})))

	wantSample(t, must(Pull(t.Context(), transport, host+"/app:1",
		protocol.RegistryCredentials{Username: "ci", Password: "secret"})))

	t.Setenv("DOCKER_CONFIG", t.TempDir())
	check(os.WriteFile(filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json"),
		[]byte(`{"auths":{"`+host+`":{"username":"ci","password":"secret"}}}`), 0o600))
	_, err := Pull(t.Context(), transport, host+"/app:1", protocol.RegistryCredentials{})
	wantError(t, err, "401")
}
