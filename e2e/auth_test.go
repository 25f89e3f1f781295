package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/berth-sh/berth/protocol"
)

// apiReply is the whole answer to one plain HTTP request.
type apiReply struct {
	to     string
	status int
	header http.Header
	body   []byte
}

// ask sends a route such as "GET /healthz", with headers as pairs of name and value.
func (s *site) ask(t testing.TB, token, route, body string, headers ...string) apiReply {
	t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(bounded(t), method, s.url+path, strings.NewReader(body))
	must(t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	must(t, err)
	defer response.Body.Close()
	reply := apiReply{to: route, status: response.StatusCode, header: response.Header}
	if reply.status != http.StatusSwitchingProtocols {
		reply.body, err = io.ReadAll(response.Body)
		must(t, err)
	}
	return reply
}

func (r apiReply) wantStatus(t testing.TB, status int) apiReply {
	t.Helper()
	if r.status != status {
		t.Fatalf("%.100s answered %d, want %d: %s", r.to, r.status, status, r.body)
	}
	return r
}

// wantProblem checks for a complete problem document with the code, whose detail has each mention.
func (r apiReply) wantProblem(t testing.TB, code protocol.Code, mentions ...string) (got protocol.Problem) {
	t.Helper()
	want := code.Errorf("")
	if err := json.Unmarshal(r.body, &got); err != nil || got.Code != code || r.status != want.Status {
		t.Errorf("%.100s answered %d %s, want %s", r.to, r.status, r.body, code)
		return got
	}
	if r.header.Get("Content-Type") != protocol.ProblemContentType || got.Status != r.status || got.Type != want.Type ||
		got.Fault != want.Fault || got.Detail == "" || got.RequestID == "" || got.RequestID != r.header.Get("X-Request-Id") ||
		(r.header.Get("Retry-After") != "") != (r.status == http.StatusServiceUnavailable) ||
		(r.header.Get("WWW-Authenticate") != "") != (r.status == http.StatusUnauthorized) {
		t.Errorf("%.100s answered with an incomplete problem: %v %s", r.to, r.header, r.body)
	}
	for _, mention := range mentions {
		if !strings.Contains(got.Detail, mention) {
			t.Errorf("%.100s answered %q, which does not mention %q", r.to, got.Detail, mention)
		}
	}
	return got
}

func socketHandshake(more ...string) []string {
	return append([]string{
		"Connection", "Upgrade", "Upgrade", "websocket", "Sec-WebSocket-Version", "13",
		"Sec-WebSocket-Key", "MDEyMzQ1Njc4OWFiY2RlZg==", "Sec-WebSocket-Protocol", protocol.Subprotocol,
	}, more...)
}

// signedToken returns an admin's token, as Berth would write it but for the changes. Nil removes a claim.
func signedToken(t testing.TB, method jwt.SigningMethod, key any, changes jwt.MapClaims) string {
	claims := jwt.MapClaims{"iss": "berth", "aud": "berth", "sub": "someone", "tenant": "default", "scope": "admin", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	token, err := jwt.NewWithClaims(method, claims).SignedString(key)
	must(t, err)
	return token
}

func TestAuthRefusesBadTokens(t *testing.T) {
	u := sharedUp(t)
	text, err := os.ReadFile(filepath.Join(u.data, "keys/token.key"))
	must(t, err)
	own := func(changes jwt.MapClaims) string {
		return signedToken(t, jwt.SigningMethodHS256, []byte(strings.TrimSpace(string(text))), changes)
	}
	u.ask(t, own(nil), "GET /v1/sessions", "").wantStatus(t, http.StatusOK)

	const session = "/v1/sessions/s_aaaaaaaaaaaaaaaaaaaa"
	for name, c := range map[string]struct {
		token string
		code  protocol.Code
	}{
		"missing":        {"", protocol.ErrTokenMissing},
		"garbage":        {"not.a.token", protocol.ErrTokenInvalid},
		"expired":        {own(jwt.MapClaims{"exp": time.Now().Add(-time.Hour).Unix()}), protocol.ErrTokenExpired},
		"never expiring": {own(jwt.MapClaims{"exp": nil}), protocol.ErrTokenInvalid},
		"unsigned":       {signedToken(t, jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, nil), protocol.ErrTokenInvalid},
		"wrong key":      {signedToken(t, jwt.SigningMethodHS256, []byte(strings.Repeat("k", 64)), nil), protocol.ErrTokenInvalid},
		"wrong audience": {own(jwt.MapClaims{"aud": "another"}), protocol.ErrTokenInvalid},
		"wrong issuer":   {own(jwt.MapClaims{"iss": "another"}), protocol.ErrTokenInvalid},
		"no subject":     {own(jwt.MapClaims{"sub": nil}), protocol.ErrTokenInvalid},
		"path as tenant": {own(jwt.MapClaims{"tenant": "x/../default"}), protocol.ErrTokenInvalid},
	} {
		t.Run(name, func(t *testing.T) {
			for _, route := range []string{"POST /v1/sessions", "GET /v1/sessions", "DELETE " + session, "POST " + session + "/tokens"} {
				u.ask(t, c.token, route, "").wantProblem(t, c.code)
			}
			for _, route := range []string{"/socket", "/terminal"} {
				u.ask(t, c.token, "GET "+session+route, "", socketHandshake()...).wantProblem(t, c.code)
			}
		})
	}

	u.ask(t, "", fmt.Sprintf("GET /v1/sessions?token=%[1]s&access_token=%[1]s", u.admin), "").wantProblem(t, protocol.ErrTokenMissing)
}

func TestAuthScopesReach(t *testing.T) {
	u := sharedUp(t)
	owner := u.token(t, "--sub", "owner", "--scope", "sessions")
	created, err := u.clientFor(t, owner).CreateSession(bounded(t), protocol.CreateRequest{IdleTimeout: duration(0)})
	must(t, err)
	id, path := created.ID, "/v1/sessions/"+created.ID
	defer u.ask(t, owner, "DELETE "+path, "")
	const terminal = `{"id": "terminal", "argv": ["cat"], "pty": {"cols": 80, "rows": 24}}`
	u.ask(t, owner, "POST "+path+"/processes", terminal).wantStatus(t, http.StatusCreated)
	u.ask(t, owner, "POST "+path+"/processes", `{"id": "command", "argv": ["true"]}`).wantStatus(t, http.StatusCreated)
	mint := func(scope protocol.Scope) string {
		minted, err := u.client.MintToken(bounded(t), id, protocol.TokenRequest{Scope: scope})
		must(t, err)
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
		"admin":                 {u.admin, own, true},
		"another subject":       {u.token(t, "--sub", "other", "--scope", "sessions"), none, true},
		"another tenant":        {u.token(t, "--sub", "owner", "--tenant", "other"), none, true},
		"operator":              {u.token(t, "--sub", "owner", "--scope", "operator"), none, false},
		"attach":                {attacher, attach, false},
		"watch":                 {mint(protocol.ScopeWatch), watch, false},
		"attach to another":     {u.token(t, "--scope", "attach", "--session", "s_aaaaaaaaaaaaaaaaaaaa"), none, false},
		"attach, another's own": {u.token(t, "--scope", "attach", "--session", id, "--tenant", "other"), none, false},
	} {
		t.Run(name, func(t *testing.T) {
			for _, r := range routes {
				if r.onlyToBeRefused && c.reach >= r.need {
					continue
				}
				switch reply := u.ask(t, c.token, r.method+" "+path+r.rest, r.body); {
				case c.reach == none:
					reply.wantProblem(t, protocol.ErrSessionNotFound)
				case c.reach < r.need:
					reply.wantProblem(t, protocol.ErrForbidden)
				case reply.status >= 300:
					t.Errorf("%s answered %d %s", reply.to, reply.status, reply.body)
				}
			}
			if list := u.ask(t, c.token, "GET /v1/sessions", ""); !c.lists {
				list.wantProblem(t, protocol.ErrForbidden)
				u.ask(t, c.token, "POST /v1/sessions", "").wantProblem(t, protocol.ErrForbidden)
			} else if strings.Contains(string(list.wantStatus(t, http.StatusOK).body), id) != (c.reach == own) {
				t.Errorf("the list is %s", list.body)
			}
			if list := u.ask(t, c.token, "GET "+path+"/processes", ""); strings.Contains(string(list.body), `"id":"command"`) != (c.reach >= attach) {
				t.Errorf("the processes are %s", list.body)
			}
		})
	}

	must(t, u.client.RevokeTokens(bounded(t), id))
	u.ask(t, attacher, "GET "+path, "").wantProblem(t, protocol.ErrTokenRevoked)
	u.ask(t, mint(protocol.ScopeAttach), "GET "+path, "").wantStatus(t, http.StatusOK)
}

func TestAuthOrigins(t *testing.T) {
	u := sharedUp(t)
	path := "/v1/sessions/" + u.create(t, protocol.CreateRequest{})
	for origin, allowed := range map[string]bool{
		"http://localhost:7690": true, "http://app.localhost:7690": true,
		"http://localhost:7691": false, "https://localhost:7690": false, "http://notlocalhost:7690": false, "null": false,
	} {
		preflight := u.ask(t, "", "OPTIONS "+path, "", "Origin", origin,
			"Access-Control-Request-Method", "PATCH", "Access-Control-Request-Headers", "authorization,idempotency-key")
		refused := u.ask(t, "", "GET "+path, "", "Origin", origin)
		refused.wantProblem(t, protocol.ErrTokenMissing)
		for _, reply := range []apiReply{
			preflight.wantStatus(t, http.StatusNoContent), refused,
			u.ask(t, u.admin, "GET "+path, "", "Origin", origin),
			u.ask(t, u.admin, "GET "+path+"/processes/none", "", "Origin", origin),
			u.ask(t, u.admin, "GET /nowhere", "", "Origin", origin),
		} {
			if got := reply.header.Get("Access-Control-Allow-Origin"); allowed && got != origin || !allowed && got != "" {
				t.Errorf("%s from %s allows the origin %q", reply.to, origin, got)
			}
		}
		if allowed && (!strings.Contains(preflight.header.Get("Access-Control-Allow-Methods"), "PATCH") ||
			!strings.Contains(preflight.header.Get("Access-Control-Allow-Headers"), "authorization") ||
			!strings.Contains(refused.header.Get("Access-Control-Expose-Headers"), "Retry-After")) {
			t.Errorf("for %s a preflight has %v, and an error %v", origin, preflight.header, refused.header)
		}
		for _, route := range []string{"/socket", "/terminal"} {
			if reply := u.ask(t, u.admin, "GET "+path+route, "", socketHandshake("Origin", origin)...); allowed {
				reply.wantStatus(t, http.StatusSwitchingProtocols)
			} else {
				reply.wantProblem(t, protocol.ErrOriginNotAllowed, "allowed_origins")
			}
		}
	}
	u.ask(t, u.admin, "GET "+path+"/socket", "", socketHandshake("Origin", u.url)...).wantStatus(t, http.StatusSwitchingProtocols)
}
