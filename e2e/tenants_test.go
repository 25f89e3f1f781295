package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestTenantQuotasCeilingsAndDeletion(t *testing.T) {
	u := sharedUp(t)
	as := func(flags ...string) *site {
		token := u.token(t, append([]string{"--tenant", "acme"}, flags...)...)
		return &site{url: u.url, data: u.data, admin: token, client: u.clientFor(t, token)}
	}
	operator, first, second := as("--scope", "operator"), as("--sub", "first", "--scope", "sessions"), as("--sub", "second", "--scope", "sessions")
	// The SDK would wait and try again.
	refused := func(t *testing.T, s *site, path string, code protocol.Code, mentions string) {
		t.Helper()
		request, err := http.NewRequestWithContext(bounded(t), http.MethodPost, s.url+"/v1/sessions"+path, nil)
		must(t, err)
		request.Header.Set("Authorization", "Bearer "+s.admin)
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		body := readWhole(t, response.Body, nil)
		if response.StatusCode != http.StatusTooManyRequests || response.Header.Get("Retry-After") == "" || !strings.Contains(body, string(code)) || !strings.Contains(body, mentions) {
			t.Fatalf("got %s %s, want %s that mentions %q, with Retry-After", response.Status, body, code, mentions)
		}
	}

	before := first.newBox(t, protocol.CreateRequest{}) // it counts, though the quotas come later
	operator.cli(t, "tenant", "set", "acme", "quotas.running=2", "quotas.stored=3", "user_quotas.running=1", "quotas.sockets=1",
		"max_limits.processes=200", "defaults.job_timeout=7m", `max_network=["*.example.com"]`)
	wantCode(t, failure(first.client.SetTenant(bounded(t), "acme", protocol.TenantSettings{})), protocol.ErrForbidden, "operator")
	wantCode(t, failure(operator.client.SetTenant(bounded(t), "acme", protocol.TenantSettings{MaxLimits: protocol.Limits{VCPUs: 99}})), protocol.ErrLimitExceeded, "max_limits.vcpus")
	if listed := operator.cli(t, "tenant", "ls"); !strings.Contains(listed, "acme") {
		t.Errorf("berth tenant ls printed %q", listed)
	}

	wantCode(t, failure(second.client.CreateSession(bounded(t), protocol.CreateRequest{Limits: protocol.Limits{Processes: 201}})), protocol.ErrLimitExceeded, "200")
	if _, err := second.client.CreateSession(bounded(t), protocol.CreateRequest{Network: &protocol.Network{Allow: []string{"example.org"}}}); err == nil {
		t.Error("a session was allowed a name beyond the ceiling")
	}
	refused(t, first, "", protocol.ErrRunningQuota, "user")
	theirs := second.newBox(t, protocol.CreateRequest{})
	if got := second.session(t, theirs.id); got.JobTimeout.Std() != 7*time.Minute || got.Limits.Processes != 200 {
		t.Errorf("the tenant's defaults gave %+v", got)
	}
	refused(t, as("--sub", "third"), "", protocol.ErrRunningQuota, "tenant")

	queued := make(chan error, 1)
	go func() {
		queued <- failure(first.client.CreateSession(bounded(t), protocol.CreateRequest{IdleTimeout: duration(0), Queue: protocol.Duration(patience)}))
	}()
	first.pause(t, before.id)
	must(t, <-queued)
	refused(t, first, "/"+before.id+"/resume", protocol.ErrRunningQuota, "awake")
	refused(t, second, "/"+theirs.id+"/fork", protocol.ErrStoredQuota, "3 sessions")

	terminal := second.openShell(t, theirs.id, "main")
	response := theirs.open(t, http.MethodGet, "/terminal", nil)
	if body := readWhole(t, response.Body, nil); !strings.Contains(body, string(protocol.ErrSocketQuota)) {
		t.Errorf("a second socket got %s %s", response.Status, body)
	}

	operator.cli(t, "tenant", "set", "acme", "quotas.creates_per_second=1")
	eventually(t, "two creates come within a second", func() bool {
		response := box{second, theirs.id}.open(t, http.MethodPost, "/fork", nil)
		return strings.Contains(readWhole(t, response.Body, nil), string(protocol.ErrRateLimited))
	})

	machines := u.machines()
	operator.cli(t, "tenant", "rm", "acme", "--yes")
	var status client.Status
	eventually(t, "the socket is closed", func() bool {
		status, _ = terminal.socket.Status()
		return status.Err != nil
	})
	wantCode(t, status.Err, protocol.ErrSessionDeleted, "")
	wantCode(t, failure(first.client.Session(bounded(t), before.id)), protocol.ErrTenantDeleted, "acme")
	if len(machines) != 2 || slices.ContainsFunc(machines, alive) {
		t.Errorf("of the machines %v, some outlived their tenant", machines)
	}
	bucket := filepath.Join(u.data, "bucket")
	_, keyErr := os.Stat(filepath.Join(bucket, "keys", "tenants", "acme"))
	if left := bytesBelow(t, filepath.Join(bucket, "tenants", "acme", "sessions")); left > 0 || keyErr == nil {
		t.Errorf("%d bytes of the tenant's sessions are left, and its key: %v", left, keyErr)
	}
	eventually(t, "its last audit events are gone too", func() bool { return bytesBelow(t, filepath.Join(bucket, "tenants", "acme")) == 0 })
}
