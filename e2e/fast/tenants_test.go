package fast

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestTenantQuotasCeilingsAndDeletion(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	as := func(flags ...string) *Site {
		token := u.Token(t, append([]string{"--tenant", "acme"}, flags...)...)
		return &Site{URL: u.URL, Data: u.Data, Admin: token, Client: u.ClientFor(t, token)}
	}
	operator := as("--scope", "operator")
	first := as("--sub", "first", "--scope", "sessions")
	second := as("--sub", "second", "--scope", "sessions")
	// The SDK would wait and try again.
	refused := func(t *testing.T, s *Site, path string, code protocol.Code, mentions string) {
		t.Helper()
		request, err := http.NewRequestWithContext(Bounded(t), http.MethodPost, s.URL+"/v1/sessions"+path, nil)
		Must(t, err)
		request.Header.Set("Authorization", "Bearer "+s.Admin)
		response, err := http.DefaultClient.Do(request)
		Must(t, err)
		body := ReadWhole(t, response.Body, nil)
		if response.StatusCode != http.StatusTooManyRequests || response.Header.Get("Retry-After") == "" ||
			!strings.Contains(body, string(code)) || !strings.Contains(body, mentions) {
			t.Fatalf("got %s %s, want %s that mentions %q, with Retry-After", response.Status, body, code, mentions)
		}
	}

	before := first.NewBox(t, protocol.CreateRequest{}) // it counts, though the quotas come later
	operator.CLI(t, "tenant", "set", "acme", "quotas.running=2", "quotas.stored=3", "user_quotas.running=1",
		"quotas.sockets=1",
		"max_limits.processes=200", "defaults.job_timeout=7m", `max_network=["*.example.com"]`)
	WantCode(t, Failure(first.Client.SetTenant(Bounded(t), "acme", protocol.TenantSettings{})), protocol.ErrForbidden,
		"operator")
	WantCode(t, Failure(operator.Client.SetTenant(Bounded(t), "acme",
		protocol.TenantSettings{MaxLimits: protocol.Limits{VCPUs: 99}})), protocol.ErrLimitExceeded, "max_limits.vcpus")
	if listed := operator.CLI(t, "tenant", "ls"); !strings.Contains(listed, "acme") {
		t.Errorf("berth tenant ls printed %q", listed)
	}

	WantCode(t, Failure(second.Client.CreateSession(Bounded(t),
		protocol.CreateRequest{Limits: protocol.Limits{Processes: 201}})), protocol.ErrLimitExceeded, "200")
	if _, err := second.Client.CreateSession(Bounded(t),
		protocol.CreateRequest{Network: &protocol.Network{Allow: []string{"example.org"}}}); err == nil {
		t.Error("a session was allowed a name beyond the ceiling")
	}
	refused(t, first, "", protocol.ErrRunningQuota, "user")
	theirs := second.NewBox(t, protocol.CreateRequest{})
	if got := second.Session(t, theirs.ID); got.JobTimeout.Std() != 7*time.Minute || got.Limits.Processes != 200 {
		t.Errorf("the tenant's defaults gave %+v", got)
	}
	refused(t, as("--sub", "third"), "", protocol.ErrRunningQuota, "tenant")

	queued := make(chan error, 1)
	go func() {
		queued <- Failure(first.Client.CreateSession(Bounded(t),
			protocol.CreateRequest{IdleTimeout: Duration(0), Queue: protocol.Duration(Patience)}))
	}()
	first.Pause(t, before.ID)
	Must(t, <-queued)
	refused(t, first, "/"+before.ID+"/resume", protocol.ErrRunningQuota, "awake")
	refused(t, second, "/"+theirs.ID+"/fork", protocol.ErrStoredQuota, "3 sessions")

	terminal := second.OpenShell(t, theirs.ID, "main")
	response := theirs.Open(t, http.MethodGet, "/terminal", nil)
	if body := ReadWhole(t, response.Body, nil); !strings.Contains(body, string(protocol.ErrSocketQuota)) {
		t.Errorf("a second socket got %s %s", response.Status, body)
	}

	operator.CLI(t, "tenant", "set", "acme", "quotas.creates_per_second=1")
	Eventually(t, "two creates come within a second", func() bool {
		response := Box{Site: second, ID: theirs.ID}.Open(t, http.MethodPost, "/fork", nil)
		return strings.Contains(ReadWhole(t, response.Body, nil), string(protocol.ErrRateLimited))
	})

	machines := u.Machines()
	operator.CLI(t, "tenant", "rm", "acme", "--yes")
	var status client.Status
	Eventually(t, "the socket is closed", func() bool {
		status, _ = terminal.Socket.Status()
		return status.Err != nil
	})
	WantCode(t, status.Err, protocol.ErrSessionDeleted, "")
	WantCode(t, Failure(first.Client.Session(Bounded(t), before.ID)), protocol.ErrTenantDeleted, "acme")
	if len(machines) != 2 || slices.ContainsFunc(machines, Alive) {
		t.Errorf("of the machines %v, some outlived their tenant", machines)
	}
	bucket := filepath.Join(u.Data, "bucket")
	_, keyErr := os.Stat(filepath.Join(bucket, "keys", "tenants", "acme"))
	if left := BytesBelow(t, filepath.Join(bucket, "tenants", "acme", "sessions")); left > 0 || keyErr == nil {
		t.Errorf("%d bytes of the tenant's sessions are left, and its key: %v", left, keyErr)
	}
	Eventually(t, "its last audit events are gone too", func() bool {
		return BytesBelow(t, filepath.Join(bucket, "tenants", "acme")) == 0
	})
}
