package fast

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// keyHolder calls E2B's routes with an API key.
type keyHolder struct {
	*Site
	key string
}

func holderOfKey(t *testing.T, s *Site, flags ...string) keyHolder {
	return keyHolder{s, s.Token(t, append([]string{"--e2b"}, flags...)...)}
}

func (k keyHolder) call(t *testing.T, route, body string, headers ...string) APIReply {
	t.Helper()
	return k.Ask(t, "", route, body, append(headers, "X-API-Key", k.key)...)
}

// sandboxReply has the fields of any answer about one sandbox.
type sandboxReply struct {
	SandboxID, State, Domain            string
	EnvdAccessToken, TrafficAccessToken string
	EndAt                               time.Time
	Metadata                            map[string]string
}

func (s sandboxReply) session() string { return "s_" + s.SandboxID[2:22] }

func replyAs[T any](t *testing.T, reply APIReply, status int) (value T) {
	t.Helper()
	Must(t, json.Unmarshal(reply.WantStatus(t, status).Body, &value))
	return value
}

func (k keyHolder) create(t *testing.T, body string) sandboxReply {
	t.Helper()
	return replyAs[sandboxReply](t, k.call(t, "POST /v2/sandboxes", body), http.StatusCreated)
}

func (k keyHolder) info(t *testing.T, s sandboxReply) sandboxReply {
	t.Helper()
	return replyAs[sandboxReply](t, k.call(t, "GET /sandboxes/"+s.SandboxID, ""), http.StatusOK)
}

// wantRefusal checks the code in the body, which is what the SDKs read.
func wantRefusal(t *testing.T, reply APIReply, status int, mentions string) {
	t.Helper()
	got := replyAs[struct {
		Code    int
		Message string
	}](t, reply, status)
	if got.Code != status || !strings.Contains(got.Message, mentions) {
		t.Errorf("%s answered %s, want %d that mentions %q", reply.To, reply.Body, status, mentions)
	}
}

func TestE2BSandboxLifeOnBothGenerationsOfRoutes(t *testing.T) {
	t.Parallel()
	k := holderOfKey(t, newUp(t).Site)
	for _, generation := range []string{"", "/v2"} {
		create := func() sandboxReply {
			const body = `{"templateID": "base", "timeout": 100, "metadata": {"k": "v"}, "envVars": {"A": "b"}}`
			reply := k.call(t, "POST "+generation+"/sandboxes", body, "Idempotency-Key", "key"+generation)
			return replyAs[sandboxReply](t, reply, http.StatusCreated)
		}
		s := create()
		if again := create(); again.SandboxID != s.SandboxID {
			t.Fatalf("a repeated create made %s beside %s", again.SandboxID, s.SandboxID)
		}
		Box{Site: k.Site, ID: s.session()}.Want(t, "echo $A", "b")
		route, connect := " /sandboxes/"+s.SandboxID, "POST "+generation+"/sandboxes/"+s.SandboxID+"/connect"
		health := func() APIReply { return k.Ask(t, "", "GET /health", "", "X-Access-Token", s.EnvdAccessToken) }

		began := k.info(t, s)
		if left := time.Until(began.EndAt); left > 100*time.Second || len(began.Metadata) != 1 {
			t.Errorf("it has %s left, and the metadata %v", left, began.Metadata)
		}
		k.call(t, connect, `{"timeout": 1}`).WantStatus(t, http.StatusOK)
		if now := k.info(t, s); !now.EndAt.Equal(began.EndAt) {
			t.Errorf("a connect with a shorter timeout moved the end from %s to %s", began.EndAt, now.EndAt)
		}

		k.call(t, "POST"+route+"/pause", "").WantStatus(t, http.StatusNoContent)
		wantRefusal(t, k.call(t, "POST"+route+"/pause", ""), http.StatusConflict, "already paused")
		wantRefusal(t, health(), http.StatusBadGateway, "not found")
		k.WantStillAsleep(t, s.session())
		k.call(t, connect, `{"timeout": 4000}`).WantStatus(t, http.StatusCreated)
		health().WantStatus(t, http.StatusNoContent)
		if left := time.Until(k.info(t, s).EndAt); left < time.Hour {
			t.Errorf("resumed for 4,000 s, it has %s left", left)
		}

		k.call(t, "POST"+route+"/timeout", `{"timeout": 0}`).WantStatus(t, http.StatusNoContent)
		k.AwaitState(t, s.session(), protocol.StateTerminated)
		wantRefusal(t, health(), http.StatusBadGateway, "not found")
		wantRefusal(t, k.call(t, "DELETE"+route, ""), http.StatusNotFound, "no sandbox")
	}
}

func TestE2BSandboxThatHasCrashedIsNotPaused(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	k := holderOfKey(t, u.Site)
	s := k.create(t, `{"timeout": 100}`)
	b, route := Box{Site: u.Site, ID: s.session()}, "POST /sandboxes/"+s.SandboxID
	// It then stays as it would be until a host had restored it.
	updateSession(t, b, protocol.UpdateRequest{OnCrash: protocol.OnCrashWait})
	crash := func() {
		Must(t, syscall.Kill(OnlyMachine(t, u.Daemon), syscall.SIGKILL))
		b.AwaitState(t, b.ID, protocol.StateCrashed)
	}

	crash()
	if state := k.info(t, s).State; state != "running" {
		t.Errorf("while its timeout counts, it is %s", state)
	}
	k.call(t, route+"/connect", `{"timeout": 300}`).WantStatus(t, http.StatusOK)
	if now := b.Session(t, b.ID); now.State != protocol.StateRunning || time.Until(now.AwakeUntil) < 200*time.Second {
		t.Errorf("connected for 300 s, it is %s until %s", now.State, now.AwakeUntil)
	}

	crash()
	k.call(t, route+"/pause", "").WantStatus(t, http.StatusNoContent)
	if now := b.Session(t, b.ID); now.State != protocol.StatePaused || !now.AwakeUntil.IsZero() {
		t.Errorf("after a pause it is %s, and is killed at %s", now.State, now.AwakeUntil)
	}
}

func TestE2BPauseWithoutMemoryIsForThatPauseAlone(t *testing.T) {
	t.Parallel()
	k := holderOfKey(t, newUp(t).Site)
	s := k.create(t, "")
	b, route := Box{Site: k.Site, ID: s.session()}, "POST /sandboxes/"+s.SandboxID
	connect := func(generation int) {
		t.Helper()
		k.call(t, route+"/connect", "").WantStatus(t, http.StatusCreated)
		if got := b.Session(t, b.ID).Generation; got != generation {
			t.Errorf("it is in generation %d, want %d", got, generation)
		}
	}
	k.call(t, route+"/pause", `{"memory": false}`).WantStatus(t, http.StatusNoContent)
	connect(2)
	k.call(t, route+"/pause", `{"memory": false}`).WantStatus(t, http.StatusNoContent)
	b.Want(t, "true", "")
	b.Pause(t, b.ID)
	connect(2)
}

func TestE2BSandboxEndsNoLaterThanTheOperatorAllows(t *testing.T) {
	t.Parallel()
	k := holderOfKey(t, newUp(t, "BERTH_MAX_TTL=1h").Site)
	if left := time.Until(k.info(t, k.create(t, `{"timeout": 86400}`)).EndAt); left > time.Hour {
		t.Errorf("it is said to have %s left", left)
	}
}

func TestE2BKeysKeepTenantsScopesAndQuotas(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	owner := holderOfKey(t, u.Site, "--sub", "ann", "--scope", "sessions")
	s, neighbour := owner.create(t, ""), owner.create(t, "")
	route := " /sandboxes/" + s.SandboxID

	for _, stranger := range []keyHolder{
		holderOfKey(t, u.Site, "--sub", "bob", "--scope", "sessions"), holderOfKey(t, u.Site, "--tenant", "other"),
	} {
		wantRefusal(t, stranger.call(t, "DELETE"+route, ""), http.StatusNotFound, "")
		if list := stranger.call(t, "GET /v2/sandboxes", ""); strings.TrimSpace(string(list.Body)) != "[]" {
			t.Errorf("a stranger lists %s", list.Body)
		}
	}
	wantRefusal(t, keyHolder{u.Site, ""}.call(t, "GET"+route, ""), http.StatusUnauthorized, "berth token --e2b")
	foreign := keyHolder{u.Site, "e2b_" + strings.Repeat("0", 40)}
	wantRefusal(t, foreign.call(t, "GET"+route, ""), http.StatusUnauthorized, "not Berth's")
	wantRefusal(t, keyHolder{u.Site, s.EnvdAccessToken}.call(t, "GET"+route, ""), http.StatusForbidden, "scope")
	mixed := u.Ask(t, "", "GET /health", "", "X-Access-Token", s.EnvdAccessToken, "E2b-Sandbox-Id", neighbour.SandboxID)
	wantRefusal(t, mixed, http.StatusUnauthorized, "not this sandbox's")

	admin, native := holderOfKey(t, u.Site), u.Create(t, protocol.CreateRequest{})
	wantRefusal(t, admin.call(t, "DELETE /sandboxes/"+native, ""), http.StatusNotFound, "no sandbox")

	Must(t, u.Client.RevokeTokens(Bounded(t), s.session()))
	revoked := u.Ask(t, "", "GET /health", "", "X-Access-Token", s.EnvdAccessToken)
	wantRefusal(t, revoked, http.StatusUnauthorized, "revoked")

	operator := u.ClientFor(t, u.Token(t, "--scope", "operator"))
	full := protocol.TenantSettings{Quotas: protocol.Quotas{Running: 3}}
	Must(t, Failure(operator.SetTenant(Bounded(t), "default", full)))
	wantRefusal(t, owner.call(t, "POST /v2/sandboxes", ""), http.StatusTooManyRequests, "running_quota")
}

func TestE2BRefusesWhatBerthDoesNotDo(t *testing.T) {
	t.Parallel()
	k := holderOfKey(t, newUp(t).Site)
	for _, c := range []struct {
		body     string
		status   int
		mentions string
	}{
		{`{"templateID": "code-interpreter-v1"}`, 404, "berth template build data"},
		{`{"templateID": "mine"}`, 404, "Template.build"},
		{`{"iam": {"tokens": {"a": {}}}}`, 501, "iam"},
		{`{"pausedRetentionSeconds": 5}`, 501, "paused_retention"},
		{`{"network": {"rules": {"a.test": [{}]}}}`, 501, "rules"},
		{`{"network": {"egressProxy": {"address": "a.test:1"}}}`, 501, "proxy"},
		{`{"network": {"dnsServers": ["192.0.2.1"]}}`, 501, "dnsServers"},
		{`{"network": {"httpsPorts": [443]}}`, 501, "httpsPorts"},
		{`{"network": {"maskRequestHost": "a\r\nb"}}`, 400, "maskRequestHost"},
		{`{"metadata": {"e2b": "{}"}}`, 400, "Berth's own"},
		{`{"timeout": -1}`, 400, "timeout"},
		{`{"somethingNew": true}`, 400, "somethingNew"},
	} {
		wantRefusal(t, k.call(t, "POST /v2/sandboxes", c.body), c.status, c.mentions)
	}
	s := k.create(t, "")
	wantRefusal(t, k.call(t, "GET /secrets", ""), http.StatusNotImplemented, "GET /secrets")
	wantRefusal(t, k.call(t, "GET /sandboxes/"+s.SandboxID+"/logs", ""), http.StatusNotImplemented, "logs")
	wantRefusal(t, k.call(t, "POST /sandboxes/"+s.SandboxID+"/snapshots", `{"memory": false}`), 501, "memory")
	for _, name := range []string{"base", "data", "code-interpreter-v1"} {
		wantRefusal(t, k.call(t, "POST /sandboxes/"+s.SandboxID+"/snapshots", `{"name": "`+name+`"}`), 409, "template")
	}
}

func TestE2BInternetIsTheOperatorsAllowList(t *testing.T) {
	t.Parallel()
	u := newUp(t, "BERTH_PACKAGES_MODE=allowed")
	settings := protocol.TenantSettings{
		MaxNetwork: []string{"*.example.test"}, Defaults: protocol.Defaults{Network: []string{"usual.example.test"}},
	}
	Must(t, Failure(u.ClientFor(t, u.Token(t, "--scope", "operator")).SetTenant(Bounded(t), "default", settings)))
	k := holderOfKey(t, u.Site)
	want := func(s sandboxReply, packages string, allow ...string) {
		t.Helper()
		if got := u.Session(t, s.session()); !slices.Equal(got.Network.Allow, allow) || got.Packages.Mode != packages {
			t.Errorf("it may reach %q, and packages are %s", got.Network.Allow, got.Packages.Mode)
		}
	}
	want(k.create(t, `{"allow_internet_access": false}`), "offline")
	s := k.create(t, `{"allow_internet_access": true}`)
	want(s, "allowed", "usual.example.test")

	change := func(body string) APIReply { return k.call(t, "PUT /sandboxes/"+s.SandboxID+"/network", body) }
	change(`{"denyOut": ["0.0.0.0/0"], "allowOut": ["one.example.test"]}`).WantStatus(t, http.StatusNoContent)
	wantRefusal(t, change(`{"allowOut": ["0.0.0.0/0"]}`), http.StatusBadRequest, "max_network")
	wantRefusal(t, change(`{"denyOut": ["192.0.2.1"]}`), http.StatusNotImplemented, "exceptions")
	want(s, "offline", "one.example.test")
	change(`{}`).WantStatus(t, http.StatusNoContent)
	want(s, "allowed", "usual.example.test")
}

func TestE2BListPagesThroughForksInEitherOrder(t *testing.T) {
	t.Parallel()
	k := holderOfKey(t, newUp(t).Site)
	k.create(t, `{"metadata": {"k": "other"}}`)
	parent := k.create(t, `{"metadata": {"k": "a b&c%+"}}`)
	forks := replyAs[[]struct{ Sandbox sandboxReply }](t,
		k.call(t, "POST /sandboxes/"+parent.SandboxID+"/fork", `{"count": 3}`), http.StatusCreated)
	k.call(t, "POST /sandboxes/"+forks[0].Sandbox.SandboxID+"/pause", "").WantStatus(t, http.StatusNoContent)

	list := func(query url.Values) (ids []string) {
		query.Set("metadata", url.Values{"k": {"a%20b%26c%25%2B"}}.Encode())
		query.Set("limit", "1")
		for more := true; more; more = query.Get("nextToken") != "" {
			reply := k.call(t, "GET /v2/sandboxes?"+query.Encode(), "")
			ids = append(ids, replyAs[[]sandboxReply](t, reply, http.StatusOK)[0].SandboxID)
			query.Set("nextToken", reply.Header.Get("X-Next-Token"))
		}
		return ids
	}
	newest, oldest := list(url.Values{}), list(url.Values{"order": {"asc"}})
	slices.Reverse(oldest)
	if len(newest) != 4 || newest[3] != parent.SandboxID || !slices.Equal(newest, oldest) {
		t.Errorf("from the newest it lists %q, and from the oldest the reverse of %q", newest, oldest)
	}
	if got := list(url.Values{"state": {"paused"}}); !slices.Equal(got, []string{forks[0].Sandbox.SandboxID}) {
		t.Errorf("it lists %q as paused", got)
	}
}

func TestE2BHostsOpenByTheirIDAndResume(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	site, _ := c.Gateway(t)
	other, _ := c.Gateway(t)
	c.VMHost(t, "only")
	k := holderOfKey(t, site.ForTenant(t, "acme"), "--tenant", "acme")
	serving := func(body string) sandboxReply {
		s := k.create(t, body)
		b := Box{Site: k.Site, ID: s.session()}
		server := protocol.ProcessRequest{Argv: []string{"python3", "-ISc", portServer}, Background: true}
		b.AwaitOutput(t, b.Begin(t, server), "listening")
		return s
	}
	visit := func(id string, headers ...string) APIReply {
		headers = append(headers, "E2b-Sandbox-Id", id, "E2b-Sandbox-Port", "8000")
		return other.Ask(t, "", "GET /page?a=1", "", headers...)
	}
	pause := func(s sandboxReply) {
		k.call(t, "POST /sandboxes/"+s.SandboxID+"/pause", "").WantStatus(t, http.StatusNoContent)
	}

	public := serving(`{"autoPause": true, "autoResume": {"enabled": true}}`)
	pause(public)
	if got := visit(public.SandboxID).WantStatus(t, http.StatusOK); string(got.Body) != "GET /page?a=1" {
		t.Errorf("its server answered %q", got.Body)
	}
	visit(public.session()).WantProblem(t, protocol.ErrTokenMissing)
	guess := public.SandboxID[:len(public.SandboxID)-16] + strings.Repeat("a", 16)
	visit(guess).WantProblem(t, protocol.ErrSessionNotFound)
	Must(t, k.Client.RevokeTokens(Bounded(t), public.session()))
	visit(public.SandboxID).WantProblem(t, protocol.ErrTokenRevoked)

	private := serving(`{"network": {"allowPublicTraffic": false}}`)
	token := []string{"E2b-Traffic-Access-Token", private.TrafficAccessToken}
	visit(private.SandboxID).WantProblem(t, protocol.ErrForbidden)
	visit(private.SandboxID, token...).WantStatus(t, http.StatusOK)
	pause(private)
	visit(private.SandboxID, token...).WantProblem(t, protocol.ErrConflict, "paused")
	k.WantStillAsleep(t, private.session())
}

const headerServer = `
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.headers.as_bytes())
server = http.server.HTTPServer(("127.0.0.1", 8000), Handler)
print("listening", flush=True)
server.serve_forever()
`

func TestE2BHostsKeepKeysFromTheGuest(t *testing.T) {
	t.Parallel()
	k := holderOfKey(t, newUp(t).Site)
	s := k.create(t, "")
	b := Box{Site: k.Site, ID: s.session()}
	server := protocol.ProcessRequest{Argv: []string{"python3", "-ISc", headerServer}, Background: true}
	b.AwaitOutput(t, b.Begin(t, server), "listening")
	for _, c := range []struct {
		name, value string
		passes      bool
	}{
		{"X-Api-Key", k.key, false},
		{"Authorization", "Bearer " + k.key, false},
		{"X-Access-Token", s.EnvdAccessToken, false},
		{"E2b-Traffic-Access-Token", s.TrafficAccessToken, false},
		{"X-Api-Key", "e2b_0123", true},
		{"X-Access-Token", "the app's own", true},
	} {
		seen := k.Ask(t, "", "GET /", "", c.name, c.value, "E2b-Sandbox-Id", s.SandboxID, "E2b-Sandbox-Port", "8000")
		if strings.Contains(string(seen.WantStatus(t, http.StatusOK).Body), c.name+":") != c.passes {
			t.Errorf("sent %s: %.20s, the guest saw:\n%s", c.name, c.value, seen.Body)
		}
	}
}

func TestE2BSignedURLFindsItsSandboxOnAnyGateway(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	site, _ := c.Gateway(t)
	other, _ := c.Gateway(t)
	c.VMHost(t, "only")
	k := holderOfKey(t, site)
	signed := func(s sandboxReply, path, operation, expiry string) string {
		text := strings.TrimSuffix(fmt.Sprintf("%s:%s::%s:%s", path, operation, s.EnvdAccessToken, expiry), ":")
		sum := sha256.Sum256([]byte(text))
		signature := "v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
		query := url.Values{"path": {path}, "signature": {signature}, "signature_expiration": {expiry}}
		return " /files?" + query.Encode()
	}
	var s sandboxReply
	for _, content := range []string{"first", "second"} {
		s = k.create(t, "")
		Must(t, Box{Site: site, ID: s.session()}.Put(t, "/tmp/page.html", content))
		got := other.Ask(t, "", "GET"+signed(s, "/tmp/page.html", "read", ""), "").WantStatus(t, http.StatusOK)
		if string(got.Body) != content || got.Header.Get("Content-Security-Policy") != "sandbox" {
			t.Errorf("the URL of the %s sandbox gave %q, with the headers %v", content, got.Body, got.Header)
		}
	}
	read := signed(s, "/tmp/page.html", "read", "")
	wantRefusal(t, other.Ask(t, "", "POST"+read, "x"), http.StatusUnauthorized, "signature")
	wantRefusal(t, other.Ask(t, "", "GET"+strings.Replace(read, "page", "other", 1), ""), 401, "signature")
	wantRefusal(t, other.Ask(t, "", "GET"+read+"&username=root", ""), http.StatusUnauthorized, "signature")
	wantRefusal(t, other.Ask(t, "", "GET"+signed(s, "/tmp/page.html", "read", "1"), ""), 401, "expired")
	Must(t, site.Client.RevokeTokens(Bounded(t), s.session()))
	wantRefusal(t, other.Ask(t, "", "GET"+read, ""), http.StatusUnauthorized, "")
}
