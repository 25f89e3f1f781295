package fast

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

func TestDefaultsTrustNoStranger(t *testing.T) {
	t.Parallel()
	dir, key := t.TempDir(), []byte(strings.Repeat("outside ", 5)+"key")
	Must(t, os.WriteFile(filepath.Join(dir, "secret"), key, 0o600))
	config := "issuers:\n"
	for _, name := range []string{"staff", "partner"} {
		config += fmt.Sprintf("- {issuer: %s, audience: berth, secret_file: %s/secret, default_tenant: default}\n",
			name, dir)
	}
	Must(t, os.WriteFile(filepath.Join(dir, "berth.yaml"), []byte(config), 0o600))
	u := newUp(t, "--config", filepath.Join(dir, "berth.yaml"))
	token := func(issuer string, changes jwt.MapClaims) string {
		claims := jwt.MapClaims{"iss": issuer, "sub": "ann", "scope": "sessions"}
		maps.Copy(claims, changes)
		return SignedToken(t, jwt.SigningMethodHS256, key, claims)
	}
	ann := u.ClientFor(t, token("staff", nil))
	session, err := ann.CreateSession(Bounded(t),
		protocol.CreateRequest{Network: &protocol.Network{Allow: []string{"allowed.test"}}})
	Must(t, err)
	route := "/v1/sessions/" + session.ID
	u.Pause(t, session.ID)

	t.Run("an issuer has its default tenant, and no operator", func(t *testing.T) {
		u.Ask(t, token("staff", jwt.MapClaims{"scope": "operator"}), "GET /v1/tenants", "").
			WantProblem(t, protocol.ErrForbidden, "allowed_scopes")
		u.Ask(t, token("staff", jwt.MapClaims{"tenant": "other"}), "GET /v1/sessions", "").
			WantProblem(t, protocol.ErrForbidden, "allowed_tenants")
	})

	t.Run("one subject of two issuers is two owners", func(t *testing.T) {
		Must(t, Failure(ann.CreateSnapshot(Bounded(t), session.ID, "hers")))
		for _, namesake := range []string{token("partner", nil), u.Token(t, "--sub", "ann", "--scope", "sessions")} {
			u.Ask(t, namesake, "GET "+route, "").WantProblem(t, protocol.ErrSessionNotFound)
			u.Ask(t, namesake, "GET "+route+"/audit", "").WantProblem(t, protocol.ErrSessionNotFound)
			u.Ask(t, namesake, "GET /v1/snapshots/hers", "").WantProblem(t, protocol.ErrSnapshotNotFound)
			listed := u.Ask(t, namesake, "GET /v1/sessions", "").WantStatus(t, http.StatusOK)
			if bytes.Contains(listed.Body, []byte(session.ID)) {
				t.Errorf("her namesake lists %s", listed.Body)
			}
		}
		if session.Issuer != "staff" {
			t.Errorf("the session's issuer is %q", session.Issuer)
		}
		u.Ask(t, u.Token(t, "--issuer", "staff", "--sub", "ann", "--scope", "sessions"), "GET "+route, "").
			WantStatus(t, http.StatusOK)
	})

	t.Run("a token with as many groups as Entra ID sends", func(t *testing.T) {
		groups := make([]string, 200)
		for i := range groups {
			groups[i] = `corp.example.com\` + (rand.Text() + rand.Text() + rand.Text())[:64]
		}
		large := token("staff", jwt.MapClaims{"groups": groups})
		u.Ask(t, large, "GET "+route, "").WantStatus(t, http.StatusOK)
		handshake := socketHandshake("Sec-WebSocket-Protocol",
			protocol.Subprotocol+", "+protocol.TokenSubprotocol+large)
		u.Ask(t, "", "GET "+route+"/socket", "", handshake...).WantStatus(t, http.StatusSwitchingProtocols)
	})

	t.Run("an edited record is refused by name", func(t *testing.T) {
		second, err := ann.Fork(Bounded(t), session.ID, protocol.ForkRequest{Paused: true})
		Must(t, err)
		file := u.RecordFile(second.ID)
		own, err := os.ReadFile(file)
		Must(t, err)
		for was, now := range map[string]string{
			`"allowed.test"`: `"*"`, `"subject":"ann"`: `"subject":"eve"`, `"tag":`: `"gone":`,
		} {
			Must(t, os.WriteFile(file, bytes.Replace(own, []byte(was), []byte(now), 1), 0o600))
			u.Ask(t, u.Admin, "POST /v1/sessions/"+second.ID+"/resume", "").
				WantProblem(t, protocol.ErrSnapshotDamaged, "sessions/"+second.ID+"/record")
		}
		Must(t, os.WriteFile(file, own, 0o600))
		Must(t, Failure(ann.Session(Bounded(t), second.ID)))
	})
}
