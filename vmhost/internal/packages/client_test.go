package packages

import (
	"archive/zip"
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/e2e/servers"
)

// A client is a real program with a project and a home. It asks for the public registries, as in a session.
type client struct {
	t             *testing.T
	program       string
	project, home string
	env           []string
}

func newClient(t *testing.T, program string, files map[string]string, env ...string) *client {
	c := &client{t: t, program: servers.Require(t, program), project: t.TempDir(), home: t.TempDir(), env: env}
	for name, content := range files {
		c.write(filepath.Join(c.project, name), content)
	}
	return c
}

func (c *client) write(path, content string) {
	must(c.t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(c.t, os.WriteFile(path, []byte(content), 0o600))
}

func (c *client) read(name string) string {
	content, err := os.ReadFile(filepath.Join(c.project, name))
	must(c.t, err)
	return string(content)
}

// moveTo takes the project to a session that has downloaded nothing.
func (c *client) moveTo(g *guest) {
	c.home = c.t.TempDir()
	// Otherwise go leaves a process behind.
	c.write(filepath.Join(c.home, ".config/go/telemetry/mode"), "off")
	c.env = append(c.env, g.intercept(filepath.Join(c.home, "authority.pem"))...)
}

// run looks for each text in what a command prints.
func (c *client) run(succeeds bool, arguments string, texts ...string) {
	c.t.Helper()
	command := exec.CommandContext(c.t.Context(), c.program, strings.Fields(arguments)...)
	command.Dir = c.project
	command.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.home}, c.env...)
	output, err := command.CombinedOutput()
	words := strings.Join(strings.Fields(string(output)), " ")
	lacks := func(text string) bool { return !strings.Contains(words, text) }
	if (err == nil) != succeeds || slices.ContainsFunc(texts, lacks) {
		c.t.Fatalf("%s ended with %v, want success %v and %q:\n%s", arguments, err, succeeds, texts, output)
	}
}

// intercept returns the variables that send all of a program's requests to a proxy, which lets only the registries'
// names through, and those only to the guest's handler.
func (g *guest) intercept(authorityFile string) []string {
	registry := httptest.NewUnstartedServer(g.handler)
	registry.TLS = &tls.Config{Certificates: []tls.Certificate{registryCertificate(g.t, authorityFile)}}
	registry.StartTLS()
	g.t.Cleanup(registry.Close)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if serves, _ := g.handler.Serves(r.Host); !serves || r.Method != http.MethodConnect {
			http.Error(w, "that is no registry", http.StatusForbidden)
			return
		}
		if err := tunnel(w, registry.Listener.Addr().String()); err != nil {
			g.t.Error(err)
		}
	}))
	g.t.Cleanup(proxy.Close)
	return []string{
		"https_proxy=" + proxy.URL, "http_proxy=" + proxy.URL,
		"SSL_CERT_FILE=" + authorityFile, "REQUESTS_CA_BUNDLE=" + authorityFile, "CARGO_HTTP_CAINFO=" + authorityFile,
	}
}

func tunnel(w http.ResponseWriter, address string) error {
	far, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer far.Close()
	near, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		defer near.Close()
		_, _ = io.Copy(near, far)
	}()
	_, _ = io.Copy(far, near)
	return nil
}

// registryCertificate is its own authority, and is written to the file.
func registryCertificate(t *testing.T, file string) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "registries"}, DNSNames: slices.Collect(maps.Keys(registryByHost)),
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	must(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

// recordedAmong waits for each of the events, by their summaries, and returns all up to the last.
func (g *guest) recordedAmong(want ...string) (got []string) {
	g.t.Helper()
	for slices.ContainsFunc(want, func(event string) bool { return !slices.Contains(got, event) }) {
		select {
		case event := <-g.events:
			got = append(got, summary(event))
		case <-time.After(time.Minute):
			g.t.Fatalf("recorded %q, want among them %q", got, want)
		}
	}
	return got
}

func zipOf(t *testing.T, files map[string]string) string {
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file, err := archive.Create(name)
		must(t, err)
		fmt.Fprint(file, files[name])
	}
	must(t, archive.Close())
	return packed.String()
}
