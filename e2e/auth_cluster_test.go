package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/certs"
)

// wantRefusal runs a server verb that must fail at start, and say each mention.
func wantRefusal(t *testing.T, mentions []string, args ...string) {
	t.Helper()
	d := start(t, args...)
	Eventually(t, "berth gives up", func() bool {
		select {
		case <-d.Ended:
			return true
		default:
			return false
		}
	})
	for _, mention := range mentions {
		if d.Cmd.ProcessState.Success() || !strings.Contains(d.Log.String(), mention) {
			t.Errorf("berth ended with %s, and should have failed mentioning %q", d.Cmd.ProcessState, mention)
		}
	}
}

func TestAuthInACluster(t *testing.T) {
	const secret = "only-the-host-knows"
	t.Setenv("HOST_SECRET", secret)
	c := newCluster(t)
	wire := newWiretap(t)
	host := c.VMHost(t, "a", "--advertise", wire.address())
	wire.forwardTo(host.Await(t, `vmhost ready.* address=(\S+)\s`))
	s, _ := c.Gateway(t)
	id := s.Create(t, protocol.CreateRequest{Env: map[string]string{"GIVEN": "by-the-caller"}})

	t.Run("an outside issuer", func(t *testing.T) {
		dir, key := t.TempDir(), strings.Repeat("outside ", 5)+"key"
		Must(t, os.WriteFile(filepath.Join(dir, "secret"), []byte(key+"\r\n"), 0o600))
		config := fmt.Sprintf(
			"\uFEFFissuers:\r\n- issuer: outside\r\n  audience: terminals\r\n  secret_file: %s/secret\r\n"+
				"  default_tenant: default\r\n  default_scopes: [sessions]\r\n  group_scopes: {staff: [admin]}\r\n",
			dir)
		Must(t, os.WriteFile(filepath.Join(dir, "berth.yaml"), []byte(config), 0o600))
		trusting, gateway := c.Gateway(t, "BERTH_LOG_LEVEL=debug", "--config", filepath.Join(dir, "berth.yaml"))
		token := func(audience string, groups ...string) string {
			return SignedToken(t, jwt.SigningMethodHS256, []byte(key),
				jwt.MapClaims{"iss": "outside", "aud": audience, "tenant": nil, "scope": nil, "groups": groups})
		}
		route := "GET /v1/sessions/" + id
		trusting.Ask(t, token("terminals", "staff"), route, "").WantStatus(t, http.StatusOK)
		trusting.Ask(t, token("terminals", "guests"), route, "").WantProblem(t, protocol.ErrSessionNotFound)
		trusting.Ask(t, token("berth", "staff"), route, "").WantProblem(t, protocol.ErrTokenInvalid)
		trusting.Ask(t, trusting.Admin, route, "").WantStatus(t, http.StatusOK)
		s.Ask(t, token("terminals", "staff"), route, "").WantProblem(t, protocol.ErrTokenInvalid)

		problem := trusting.Ask(t, "", route+"?token="+trusting.Admin, "").WantProblem(t, protocol.ErrTokenMissing)
		if gateway.Await(t, problem.RequestID); strings.Contains(gateway.Log.String(), trusting.Admin) {
			t.Error("a token is in the log")
		}
	})

	t.Run("a vmhost wants the cluster key, and then a ticket", func(t *testing.T) {
		address := host.Await(t, `vmhost ready.* address=(\S+)\s`)
		(&Site{URL: "http://" + address}).Ask(t, s.Admin, "GET /v1/sessions", "").WantStatus(t, http.StatusBadRequest)

		key, err := os.ReadFile(filepath.Join(sharedKeys, "cluster.key"))
		Must(t, err)
		link, err := certs.FromKey(key)
		Must(t, err)
		keyed := &http.Transport{DialTLSContext: link.Dial, DisableKeepAlives: true}
		for _, route := range []string{
			"POST /v1/sessions", "DELETE /v1/sessions/" + id, "GET /v1/sessions/" + id + "/socket",
		} {
			method, path, _ := strings.Cut(route, " ")
			request, err := http.NewRequestWithContext(Bounded(t), method, "https://"+address+path, nil)
			Must(t, err)
			request.Header.Set("Authorization", "Bearer "+s.Admin)
			response, err := keyed.RoundTrip(request)
			Must(t, err)
			Must(t, response.Body.Close())
			if response.StatusCode != http.StatusProxyAuthRequired {
				t.Errorf("%s answered %s", route, response.Status)
			}
		}
	})

	t.Run("nothing crosses the link in the clear", func(t *testing.T) {
		const value, typed = "a-secret-on-its-way", "typed-at-a-terminal"
		Must(t, Failure(s.Client.UpdateSession(Bounded(t), id,
			protocol.UpdateRequest{Secrets: map[string]*protocol.Secret{"KEY": {Value: value}}})))
		s.OpenShell(t, id, "main").Want("echo "+typed, typed)
		crossed := wire.crossed.String()
		if crossed == "" || strings.Contains(crossed, value) || strings.Contains(crossed, typed) ||
			strings.Contains(crossed, id) {
			t.Errorf("of the %d bytes that crossed the link, some can be read", len(crossed))
		}
	})

	t.Run("a gateway with another cluster key", func(t *testing.T) {
		data := t.TempDir()
		d := start(t, "gateway", "--data", data, "--redis", c.Redis.URL, "--listen", "127.0.0.1:0")
		stranger := NewSite(t, "http://"+d.Await(t, `gateway listening.* address=(\S+)\s`), data)
		stranger.Ask(t, stranger.Admin, "GET /v1/sessions/"+id, "").
			WantProblem(t, protocol.ErrUnavailable, "do not trust each other")
		d.Await(t, `same cluster key`)
	})

	t.Run("a vmhost with another master key", func(t *testing.T) {
		wantRefusal(t, []string{"same master key"}, "vmhost", "--data", t.TempDir(), "--redis", c.Redis.URL, "--bucket",
			c.Bucket, "--listen", "127.0.0.1:0")
	})

	t.Run("the host's environment stays there", func(t *testing.T) {
		inGuest := s.OpenShell(t, id, "main").
			Run(`sudo sh -c 'cat /proc/cmdline /proc/[0-9]*/environ' 2>/dev/null | tr '\0' ' '`)
		if !strings.Contains(inGuest, "GIVEN=by-the-caller") || strings.Contains(inGuest, secret) {
			t.Errorf("the guest has %s", inGuest)
		}
		wantConfined(t, OnlyMachine(t, host))
	})
}

// wantConfined checks that a machine has none of its host's environment, and that its guest runs without privileges.
func wantConfined(t *testing.T, machine int) {
	t.Helper()
	for _, pid := range processesOf(machine) {
		environment, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		Must(t, err)
		if !gVisorsOwnVariables.Match(environment) {
			t.Errorf("%s has the environment %q", programOf(pid), environment)
		}
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", vmmOf(t, machine)))
	Must(t, err)
	if Driver() != Firecracker && !confinedStatus.Match(status) {
		t.Errorf("the VMM is not confined:\n%s", status)
	}
}

var (
	gVisorsOwnVariables = regexp.MustCompile(`^((GVISOR_\w+|RUNSC_\w+|GODEBUG|GOMAXPROCS)=[^\x00]*\x00)*$`)
	confinedStatus      = regexp.MustCompile(`(?s)\nUid:(\t[1-9]\d*){4}\n.*\nCapEff:\t0+\n.*\nSeccomp:\t2\n`)
)
