//go:build upgrade

package e2e

import (
	"crypto/tls"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	. "github.com/berth-sh/berth/e2e/harness"
)

const (
	firstIssuer  = "https://first.berth.test"
	secondIssuer = "https://second.berth.test"
)

// world is what stays the same around Berth while it is upgraded: an HTTPS server on loopback, and the issuers of
// tokens.
type world struct {
	api   *outside
	roots string // the file that has the server's certificate
}

func newWorld(t *testing.T) *world {
	dir := t.TempDir()
	w := &world{api: &outside{}, roots: filepath.Join(dir, "roots.pem")}
	server := httptest.NewUnstartedServer(w.api.handler(t, dir))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{w.api.selfSign(t)}}
	server.StartTLS()
	t.Cleanup(server.Close)
	w.api.secure = outsidePort(server.Listener)
	Must(t, os.WriteFile(w.roots, []byte(w.api.certificate), 0o600))
	return w
}

func (w *world) apiHost() string { return "api.berth.test:" + w.api.secure }

const (
	worldSettings = `egress:
  ca_file: %s
  allow_internal: [127.0.0.1]
  hosts: {api.berth.test: 127.0.0.1}
issuers:
`
	issuerSettings = `- issuer: %s
  audience: terminals
  secret_file: %s
  default_tenant: default
  default_scopes: [sessions]
`
)

// settings writes a settings file that trusts the issuers, and returns its path.
func (w *world) settings(t *testing.T, issuers ...string) string {
	dir := t.TempDir()
	text := fmt.Sprintf(worldSettings, w.roots)
	for n, name := range issuers {
		secret := filepath.Join(dir, fmt.Sprint("secret-", n))
		Must(t, os.WriteFile(secret, issuerKey(name), 0o600))
		text += fmt.Sprintf(issuerSettings, name, secret)
	}
	path := filepath.Join(dir, "berth.yaml")
	Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func issuerKey(name string) []byte { return []byte(strings.Repeat(name, 2)) }

// signedInAs returns the site as a subject of an outside issuer sees it.
func signedInAs(t *testing.T, s *Site, issuerName, subject string) *Site {
	claims := jwt.MapClaims{"iss": issuerName, "aud": "terminals", "sub": subject, "tenant": nil, "scope": nil}
	return holding(t, s, SignedToken(t, jwt.SigningMethodHS256, issuerKey(issuerName), claims))
}

// holding returns the site as the holder of a token sees it.
func holding(t *testing.T, s *Site, token string) *Site {
	return &Site{URL: s.URL, Data: s.Data, Admin: token, Client: s.ClientFor(t, token)}
}
