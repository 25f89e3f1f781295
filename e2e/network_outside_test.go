package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
)

// outside is a berth up, and the servers on loopback that its guests take for the internet.
type outside struct {
	*Up
	// The ports of HTTP, of HTTPS, of a server that speaks first, and of one on an address that stays closed.
	plain, secure, greeter, closed string
	certificate                    string // of secure, in PEM
	// requests has a line for each that arrived: its host without the port, its path and its Authorization.
	requests Transcript
	// heard is all that the greeters were sent.
	heard Transcript
	// settings is the file that leads a host's guests to these servers.
	settings string
}

// Every name that a guest uses is here, so that not even a broken guard could lead off this machine.
const outsideSettings = `
network: [default.berth.test]
tenants:
  capped:
    max_network: ["*.berth.test:%s"]
packages:
  mode: offline
egress:
  ca_file: %s
  allow_internal: [127.0.0.1]
  hosts:
    default.berth.test: 127.0.0.1
    web.berth.test: 127.0.0.1
    other.berth.test: 127.0.0.1
    api.berth.test: 127.0.0.1
    git.berth.test: 127.0.0.1
    impostor.test: 127.0.0.1
    closed.berth.test: 127.0.0.2
    # These two are only ever looked up.
    public.berth.test: 93.184.216.34
    twin.berth.test: 93.184.216.34
`

func startOutside(t *testing.T, args ...string) *outside {
	o := startOutsideServers(t)
	o.Up = startUp(t, t.TempDir(), append(args, "--config", o.settings)...)
	return o
}

// startOutsideServers starts no berth up.
func startOutsideServers(t *testing.T) *outside {
	o, dir := &outside{}, t.TempDir()
	handler := o.handler(t, dir)
	plain, secure := httptest.NewServer(handler), httptest.NewUnstartedServer(handler)
	t.Cleanup(plain.Close)
	secure.TLS, secure.Config.ErrorLog = &tls.Config{
		Certificates: []tls.Certificate{o.selfSign(t)},
	}, log.New(io.Discard, "", 0)
	secure.StartTLS()
	t.Cleanup(secure.Close)
	o.plain, o.secure = outsidePort(plain.Listener), outsidePort(secure.Listener)
	o.greeter, o.closed = o.startGreeter(t, "127.0.0.1:0"), o.startGreeter(t, "127.0.0.2:0")

	roots := filepath.Join(dir, "roots.pem")
	o.settings = filepath.Join(dir, "berth.yaml")
	Must(t, os.WriteFile(roots, []byte(o.certificate), 0o600))
	Must(t, os.WriteFile(o.settings, fmt.Appendf(nil, outsideSettings, o.plain, roots), 0o600))
	return o
}

func outsidePort(listener net.Listener) string {
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// env tells a guest the ports.
func (o *outside) env() map[string]string {
	return map[string]string{"PLAIN": o.plain, "SECURE": o.secure, "GREETER": o.greeter, "CLOSED": o.closed}
}

// privateRepositoryToken opens /private.git, whose one commit says "private".
const privateRepositoryToken = "git-token-5c02"

func (o *outside) handler(t *testing.T, dir string) http.Handler {
	git := servers.Require(t, "git")
	Must(t,
		exec.Command(git, "init", "--quiet", "--bare", "--initial-branch=main", filepath.Join(dir, "repo.git")).Run())
	Must(t, exec.Command(git, "init", "--quiet", filepath.Join(dir, "private.git")).Run())
	Must(t, exec.Command(git, "-C", filepath.Join(dir, "private.git"), "-c", "user.name=test", "-c",
		"user.email=test@berth.test", "commit", "--quiet", "--allow-empty", "--no-gpg-sign", "-m", "private").Run())
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{
		"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=guest",
	}}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _, _ := strings.Cut(r.Host, ":")
		fmt.Fprintln(&o.requests, host, r.URL.Path, r.Header.Get("Authorization"))
		switch {
		case strings.HasPrefix(r.URL.Path, "/repo.git/"):
			backend.ServeHTTP(w, r)
		case strings.HasPrefix(r.URL.Path, "/private.git/"):
			if _, password, _ := r.BasicAuth(); password != privateRepositoryToken {
				http.Error(w, "who are you?", http.StatusUnauthorized)
				return
			}
			backend.ServeHTTP(w, r)
		case r.URL.Path == "/keys":
			fmt.Fprintln(io.MultiWriter(w, &o.requests),
				r.URL.RawQuery, r.Header["X-Api-Key"], r.Header["X-Own"], r.Header["Authorization"])
		case r.URL.Path == "/large":
			_, _ = w.Write(make([]byte, 2<<20))
		default:
			fmt.Fprintln(w, strings.TrimSpace(host+" "+r.Header.Get("Authorization")))
		}
	})
}

func (o *outside) wantRequests(t *testing.T, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains("\n"+o.requests.String(), "\n"+line+"\n") {
			t.Errorf("the server never got %q, only:\n%s", line, &o.requests)
		}
	}
}

func (o *outside) wantNoRequest(t *testing.T, text string) {
	t.Helper()
	if strings.Contains(o.requests.String(), text) {
		t.Errorf("the server got %q:\n%s", text, &o.requests)
	}
}

func (o *outside) selfSign(t *testing.T) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "outside"}, DNSNames: []string{"*.berth.test"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	Must(t, err)
	o.certificate = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

// startGreeter returns the port of a server that speaks first, and then repeats what it hears.
func (o *outside) startGreeter(t *testing.T, address string) string {
	listener, err := net.Listen("tcp", address)
	Must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, io.MultiReader(strings.NewReader("welcome\n"), io.TeeReader(conn, &o.heard)))
			}()
		}
	}()
	return outsidePort(listener)
}
