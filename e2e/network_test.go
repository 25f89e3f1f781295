package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestNetworkAndSecrets(t *testing.T) {
	o := startOutside(t)
	t.Run("allow-list", o.testAllowList)
	t.Run("ceiling", o.testCeiling)
	t.Run("secrets in the guest", o.testSecretsInTheGuest)
	t.Run("brokered secrets", o.testBrokeredSecrets)
}

func (b box) allow(t *testing.T, entries ...string) {
	t.Helper()
	must(t, failure(b.client.UpdateSession(bounded(t), b.id, protocol.UpdateRequest{Network: &protocol.Network{Allow: entries}})))
}

// wantRefusal runs a command that must fail and print nothing, and be told why.
func (b box) wantRefusal(t *testing.T, command, why string) {
	t.Helper()
	result := b.result(t, job{Command: command})
	if result.ExitCode == nil || *result.ExitCode == 0 || result.Stdout != "" || !strings.Contains(result.Stderr, why) {
		t.Errorf("%s: got %q and %q, want a failure with %q", command, result.Stdout, result.Stderr, why)
	}
}

// awaitNetworkEvent waits for an event with the kind, name and result of want, and its detail as a part.
func (b box) awaitNetworkEvent(t *testing.T, want protocol.AuditEvent) (found protocol.AuditEvent) {
	t.Helper()
	eventually(t, "the trail has "+want.Name+" "+want.Result+" "+want.Detail, func() bool {
		events, err := b.client.Audit(bounded(t), b.id, client.AuditOptions{})
		must(t, err)
		return slices.ContainsFunc(events, func(event protocol.AuditEvent) bool {
			found = event
			return event.Kind == want.Kind && event.Name == want.Name && event.Result == want.Result && strings.Contains(event.Detail, want.Detail)
		})
	})
	return found
}

func (o *outside) testAllowList(t *testing.T) {
	b := o.newBox(t, protocol.CreateRequest{Env: o.env(), Network: &protocol.Network{}, Limits: protocol.Limits{NetworkMiB: 1}})
	must(t, b.put(t, "roots.pem", o.certificate))

	t.Run("a refusal says how to allow the name", func(t *testing.T) {
		b.wantRefusal(t, "curl -sS http://web.berth.test:$PLAIN/denied", "`berth create --allow web.berth.test`")
		o.wantNoRequest(t, "/denied")
		if refusals := b.session(t, b.id).Refusals; len(refusals) == 0 || refusals[0].Target != "web.berth.test" || !strings.Contains(refusals[0].Detail, "--allow") {
			t.Errorf("the session's refusals are %+v", refusals)
		}
		b.awaitNetworkEvent(t, protocol.AuditEvent{Kind: protocol.AuditLookup, Name: "web.berth.test", Result: protocol.ResultRefused})
	})
	t.Run("curl and git work once it is allowed", func(t *testing.T) {
		b.cli(t, "update", b.id, "--allow", " WEB.berth.test.")
		b.want(t, `curl -sS --cacert roots.pem http://web.berth.test:$PLAIN/ https://web.berth.test:$SECURE/ &&
			git -c http.sslCAInfo=roots.pem clone -q https://web.berth.test:$SECURE/repo.git && ls -A repo`, "web.berth.test\nweb.berth.test\n.git")
		event := b.awaitNetworkEvent(t, protocol.AuditEvent{Kind: protocol.AuditConnection, Name: "web.berth.test", Result: protocol.ResultAllowed})
		if event.Address != "127.0.0.1" || event.Port == 0 || event.BytesSent == 0 || event.BytesReceived == 0 {
			t.Errorf("got %+v", event)
		}
	})
	t.Run("another name on an allowed connection is refused", func(t *testing.T) {
		b.wantRefusal(t, "curl -sS -H 'Host: other.berth.test' http://web.berth.test:$PLAIN/", `HTTP host "other.berth.test" differs`)
		b.wantRefusal(t, "curl -sS --cacert roots.pem --connect-to ::web.berth.test: https://other.berth.test:$SECURE/", `TLS server name "other.berth.test" differs`)
		o.wantNoRequest(t, "other.berth.test")
	})
	t.Run("ports and closed addresses hold under a wildcard", func(t *testing.T) {
		b.allow(t, "*.berth.test:"+o.closed)
		b.wantRefusal(t, "cat < /dev/tcp/web.berth.test/$GREETER", "--allow web.berth.test:"+o.greeter)
		b.wantRefusal(t, "head -1 < /dev/tcp/closed.berth.test/$CLOSED", "egress.allow_internal")
	})
	t.Run("a server speaks first, and an update ends the connection", func(t *testing.T) {
		b.allow(t, "other.berth.test")
		talk := b.begin(t, job{Command: "exec 3<> /dev/tcp/other.berth.test/$GREETER; read -u 3 greeting; printf 'got %s' $greeting >&3; cat <&3"})
		b.awaitOutput(t, talk, "got welcome")
		b.allow(t, "web.berth.test")
		if result := b.wait(t, talk); !strings.Contains(result.Stderr, "reset") || !strings.Contains(result.Stderr, "allow-list") {
			t.Errorf("got %+v", result)
		}
	})
	t.Run("the cap on bytes outlasts a pause, as does the list", func(t *testing.T) {
		b.wantRefusal(t, "curl -sS -o /dev/null http://web.berth.test:$PLAIN/large", "limits.network_mib")
		b.pause(t, b.id)
		b.wantRefusal(t, "curl -sS http://web.berth.test:$PLAIN/spent", "limits.network_mib")
		o.wantNoRequest(t, "/spent")
		b.awaitNetworkEvent(t, protocol.AuditEvent{Kind: protocol.AuditConnection, Name: "web.berth.test", Result: protocol.ResultRefused, Detail: "limits.network_mib"})
	})
}

func (o *outside) testCeiling(t *testing.T) {
	capped := *o.site
	capped.admin = o.token(t, "--tenant", "capped")
	capped.client = o.clientFor(t, capped.admin)
	create := func(request protocol.CreateRequest) error {
		return failure(capped.client.CreateSession(bounded(t), request))
	}
	wantCode(t, create(protocol.CreateRequest{Network: &protocol.Network{Allow: []string{"web.berth.test"}}}), protocol.ErrLimitExceeded, "max_network")
	wantCode(t, create(protocol.CreateRequest{Network: &protocol.Network{Allow: []string{"https://web.berth.test/"}}}), protocol.ErrInvalidRequest, "not a URL")

	b := capped.newBox(t, protocol.CreateRequest{Env: o.env(), Network: &protocol.Network{Allow: []string{"*.berth.test:" + o.plain}}})
	widen := protocol.UpdateRequest{Network: &protocol.Network{Allow: []string{"*"}}}
	wantCode(t, failure(b.client.UpdateSession(bounded(t), b.id, widen)), protocol.ErrLimitExceeded, "max_network")
	b.want(t, "curl -sS http://web.berth.test:$PLAIN/", "web.berth.test")
	b.wantRefusal(t, "cat < /dev/tcp/impostor.test/$PLAIN", "max_network")
}
