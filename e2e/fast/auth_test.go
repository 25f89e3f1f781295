package fast

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

func socketHandshake(more ...string) []string {
	return append([]string{
		"Connection", "Upgrade", "Upgrade", "websocket", "Sec-WebSocket-Version", "13",
		"Sec-WebSocket-Key", "MDEyMzQ1Njc4OWFiY2RlZg==", "Sec-WebSocket-Protocol", protocol.Subprotocol,
	}, more...)
}

func TestAuthRefusesBadTokens(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	text, err := os.ReadFile(filepath.Join(u.Data, "keys/token.key"))
	Must(t, err)
	own := func(changes jwt.MapClaims) string {
		return SignedToken(t, jwt.SigningMethodHS256, []byte(strings.TrimSpace(string(text))), changes)
	}
	u.Ask(t, own(nil), "GET /v1/sessions", "").WantStatus(t, http.StatusOK)

	const session = "/v1/sessions/s_aaaaaaaaaaaaaaaaaaaa"
	for name, c := range map[string]struct {
		token string
		code  protocol.Code
	}{
		"missing":        {"", protocol.ErrTokenMissing},
		"garbage":        {"not.a.token", protocol.ErrTokenInvalid},
		"expired":        {own(jwt.MapClaims{"exp": time.Now().Add(-time.Hour).Unix()}), protocol.ErrTokenExpired},
		"never expiring": {own(jwt.MapClaims{"exp": nil}), protocol.ErrTokenInvalid},
		"unsigned": {
			SignedToken(t, jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, nil), protocol.ErrTokenInvalid,
		},
		"wrong key": {
			SignedToken(t, jwt.SigningMethodHS256, []byte(strings.Repeat("k", 64)), nil), protocol.ErrTokenInvalid,
		},
		"wrong audience": {own(jwt.MapClaims{"aud": "another"}), protocol.ErrTokenInvalid},
		"wrong issuer":   {own(jwt.MapClaims{"iss": "another"}), protocol.ErrTokenInvalid},
		"no subject":     {own(jwt.MapClaims{"sub": nil}), protocol.ErrTokenInvalid},
		"path as tenant": {own(jwt.MapClaims{"tenant": "x/../default"}), protocol.ErrTokenInvalid},
	} {
		t.Run(name, func(t *testing.T) {
			for _, route := range []string{
				"POST /v1/sessions", "GET /v1/sessions", "DELETE " + session, "POST " + session + "/tokens",
			} {
				u.Ask(t, c.token, route, "").WantProblem(t, c.code)
			}
			for _, route := range []string{"/socket", "/terminal"} {
				u.Ask(t, c.token, "GET "+session+route, "", socketHandshake()...).WantProblem(t, c.code)
			}
		})
	}

	u.Ask(t, "", fmt.Sprintf("GET /v1/sessions?token=%[1]s&access_token=%[1]s", u.Admin), "").
		WantProblem(t, protocol.ErrTokenMissing)
}

func TestAuthScopesReach(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	owner := u.Token(t, "--sub", "owner", "--scope", "sessions")
	created, err := u.ClientFor(t, owner).CreateSession(Bounded(t), protocol.CreateRequest{IdleTimeout: Duration(0)})
	Must(t, err)
	id, path := created.ID, "/v1/sessions/"+created.ID
	defer u.Ask(t, owner, "DELETE "+path, "")
	const terminal = `{"id": "terminal", "argv": ["cat"], "pty": {"cols": 80, "rows": 24}}`
	u.Ask(t, owner, "POST "+path+"/processes", terminal).WantStatus(t, http.StatusCreated)
	u.Ask(t, owner, "POST "+path+"/processes", `{"id": "command", "argv": ["true"]}`).WantStatus(t, http.StatusCreated)
	mint := func(scope protocol.Scope) string {
		minted, err := u.Client.MintToken(Bounded(t), id, protocol.TokenRequest{Scope: scope})
		Must(t, err)
		return minted.Token
	}

	const none, watch, attach, own = 0, 1, 2, 3
	routes := []struct {
		need               int
		method, rest, body string
		onlyToBeRefused    bool
	}{
		{need: watch, method: "GET"},
		{need: watch, method: "GET", rest: "/processes"},
		{need: watch, method: "GET", rest: "/processes/terminal/output"},
		{need: watch, method: "GET", rest: "/processes/terminal/recording"},
		{need: attach, method: "GET", rest: "/processes/command"},
		{need: attach, method: "GET", rest: "/processes/command/output"},
		{need: attach, method: "POST", rest: "/processes", body: terminal},
		{need: attach, method: "POST", rest: "/processes/terminal/resize", body: `{"cols": 90, "rows": 30}`},
		{need: attach, method: "POST", rest: "/processes/terminal/signal", body: `{"signal": "WINCH"}`},
		{need: attach, method: "POST", rest: "/processes/command/kill"},
		{need: own, method: "PATCH", body: `{"job_timeout": "1h"}`},
		{need: own, method: "POST", rest: "/resume"},
		{need: own, method: "POST", rest: "/tokens"},
		{need: own, method: "POST", rest: "/pause", onlyToBeRefused: true},
		{need: own, method: "DELETE", rest: "/tokens", onlyToBeRefused: true},
		{need: own, method: "DELETE", onlyToBeRefused: true},
	}
	attacher := mint(protocol.ScopeAttach)
	for name, c := range map[string]struct {
		token string
		reach int
		lists bool
	}{
		"owner":                 {owner, own, true},
		"admin":                 {u.Admin, own, true},
		"another subject":       {u.Token(t, "--sub", "other", "--scope", "sessions"), none, true},
		"another tenant":        {u.Token(t, "--sub", "owner", "--tenant", "other"), none, true},
		"operator":              {u.Token(t, "--sub", "owner", "--scope", "operator"), none, false},
		"attach":                {attacher, attach, false},
		"watch":                 {mint(protocol.ScopeWatch), watch, false},
		"attach to another":     {u.Token(t, "--scope", "attach", "--session", "s_aaaaaaaaaaaaaaaaaaaa"), none, false},
		"attach, another's own": {u.Token(t, "--scope", "attach", "--session", id, "--tenant", "other"), none, false},
	} {
		t.Run(name, func(t *testing.T) {
			for _, r := range routes {
				if r.onlyToBeRefused && c.reach >= r.need {
					continue
				}
				switch reply := u.Ask(t, c.token, r.method+" "+path+r.rest, r.body); {
				case c.reach == none:
					reply.WantProblem(t, protocol.ErrSessionNotFound)
				case c.reach < r.need:
					reply.WantProblem(t, protocol.ErrForbidden)
				case reply.Status >= 300:
					t.Errorf("%s answered %d %s", reply.To, reply.Status, reply.Body)
				}
			}
			if list := u.Ask(t, c.token, "GET /v1/sessions", ""); !c.lists {
				list.WantProblem(t, protocol.ErrForbidden)
				u.Ask(t, c.token, "POST /v1/sessions", "").WantProblem(t, protocol.ErrForbidden)
			} else if strings.Contains(string(list.WantStatus(t, http.StatusOK).Body), id) != (c.reach == own) {
				t.Errorf("the list is %s", list.Body)
			}
			if list := u.Ask(t, c.token, "GET "+path+"/processes", ""); strings.Contains(string(list.Body),
				`"id":"command"`) != (c.reach >= attach) {
				t.Errorf("the processes are %s", list.Body)
			}
		})
	}

	Must(t, u.Client.RevokeTokens(Bounded(t), id))
	u.Ask(t, attacher, "GET "+path, "").WantProblem(t, protocol.ErrTokenRevoked)
	u.Ask(t, mint(protocol.ScopeAttach), "GET "+path, "").WantStatus(t, http.StatusOK)
}

func TestAuthOrigins(t *testing.T) {
	t.Parallel()
	u := newUp(t, "BERTH_ALLOWED_ORIGINS=http://*.localhost:7690,http://localhost:7690")
	path := "/v1/sessions/" + u.Create(t, protocol.CreateRequest{})
	for origin, allowed := range map[string]bool{
		"http://localhost:7690": true, "http://app.localhost:7690": true,
		"http://localhost:7691": false, "https://localhost:7690": false, "http://notlocalhost:7690": false,
		"null": false,
	} {
		preflight := u.Ask(t, "", "OPTIONS "+path, "", "Origin", origin,
			"Access-Control-Request-Method", "PATCH", "Access-Control-Request-Headers", "authorization,idempotency-key")
		refused := u.Ask(t, "", "GET "+path, "", "Origin", origin)
		refused.WantProblem(t, protocol.ErrTokenMissing)
		for _, reply := range []APIReply{
			preflight.WantStatus(t, http.StatusNoContent), refused,
			u.Ask(t, u.Admin, "GET "+path, "", "Origin", origin),
			u.Ask(t, u.Admin, "GET "+path+"/processes/none", "", "Origin", origin),
			u.Ask(t, u.Admin, "GET /nowhere", "", "Origin", origin),
		} {
			got := reply.Header.Get("Access-Control-Allow-Origin")
			if allowed && got != origin || !allowed && got != "" {
				t.Errorf("%s from %s allows the origin %q", reply.To, origin, got)
			}
		}
		if allowed && (!strings.Contains(preflight.Header.Get("Access-Control-Allow-Methods"), "PATCH") ||
			!strings.Contains(preflight.Header.Get("Access-Control-Allow-Headers"), "authorization") ||
			!strings.Contains(refused.Header.Get("Access-Control-Expose-Headers"), "Retry-After")) {
			t.Errorf("for %s a preflight has %v, and an error %v", origin, preflight.Header, refused.Header)
		}
		for _, route := range []string{"/socket", "/terminal"} {
			if reply := u.Ask(t, u.Admin, "GET "+path+route, "", socketHandshake("Origin", origin)...); allowed {
				reply.WantStatus(t, http.StatusSwitchingProtocols)
			} else {
				reply.WantProblem(t, protocol.ErrOriginNotAllowed, "allowed_origins")
			}
		}
	}
	u.Ask(t, u.Admin, "GET "+path+"/socket", "", socketHandshake("Origin", u.URL)...).
		WantStatus(t, http.StatusSwitchingProtocols)
}
