package e2e

import (
	"slices"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestNetworkAndSecrets(t *testing.T) {
	o := startOutside(t)
	t.Run("allow-list", o.testAllowList)
	t.Run("looks like a machine", o.testLooksLikeAMachine)
	t.Run("ceiling", o.testCeiling)
	t.Run("secrets in the guest", o.testSecretsInTheGuest)
	t.Run("brokered secrets", o.testBrokeredSecrets)
}

func allow(t *testing.T, b Box, entries ...string) {
	t.Helper()
	Must(t, Failure(b.Client.UpdateSession(Bounded(t), b.ID,
		protocol.UpdateRequest{Network: &protocol.Network{Allow: entries}})))
}

// wantNetworkRefusal runs a command that must fail and print nothing, and be told why.
func wantNetworkRefusal(t *testing.T, b Box, command, why string) {
	t.Helper()
	result := b.Result(t, Job{Command: command})
	if result.ExitCode == nil || *result.ExitCode == 0 || result.Stdout != "" || !strings.Contains(result.Stderr, why) {
		t.Errorf("%s: got %q and %q, want a failure with %q", command, result.Stdout, result.Stderr, why)
	}
}

// awaitNetworkEvent waits for an event with the kind, name and result of want, and its detail as a part.
func awaitNetworkEvent(t *testing.T, b Box, want protocol.AuditEvent) (found protocol.AuditEvent) {
	t.Helper()
	Eventually(t, "the trail has "+want.Name+" "+want.Result+" "+want.Detail, func() bool {
		events, err := b.Client.Audit(Bounded(t), b.ID, client.AuditOptions{})
		Must(t, err)
		return slices.ContainsFunc(events, func(event protocol.AuditEvent) bool {
			found = event
			return event.Kind == want.Kind && event.Name == want.Name && event.Result == want.Result &&
				strings.Contains(event.Detail, want.Detail)
		})
	})
	return found
}

func (o *outside) testAllowList(t *testing.T) {
	b := o.NewBox(t, protocol.CreateRequest{
		Env: o.env(), Network: &protocol.Network{}, Limits: protocol.Limits{NetworkMiB: 1},
	})
	Must(t, b.Put(t, "roots.pem", o.certificate))

	t.Run("a refusal says how to allow the name", func(t *testing.T) {
		wantNetworkRefusal(t, b, "curl -sS http://web.berth.test:$PLAIN/denied",
			"`berth create --allow web.berth.test`")
		o.wantNoRequest(t, "/denied")
		refusals := b.Session(t, b.ID).Refusals
		if len(refusals) == 0 || refusals[0].Target != "web.berth.test" ||
			!strings.Contains(refusals[0].Detail, "--allow") {
			t.Errorf("the session's refusals are %+v", refusals)
		}
		awaitNetworkEvent(t, b, protocol.AuditEvent{
			Kind: protocol.AuditLookup, Name: "web.berth.test", Result: protocol.ResultRefused,
		})
	})
	t.Run("curl and git work once it is allowed", func(t *testing.T) {
		b.CLI(t, "update", b.ID, "--allow", " WEB.berth.test.")
		b.Want(t, `curl -sS --cacert roots.pem http://web.berth.test:$PLAIN/ https://web.berth.test:$SECURE/ &&
			git -c http.sslCAInfo=roots.pem clone -q https://web.berth.test:$SECURE/repo.git && ls -A repo`,
			"web.berth.test\nweb.berth.test\n.git")
		event := awaitNetworkEvent(t, b,
			protocol.AuditEvent{Kind: protocol.AuditConnection, Name: "web.berth.test", Result: protocol.ResultAllowed})
		if event.Address != "127.0.0.1" || event.Port == 0 || event.BytesSent == 0 || event.BytesReceived == 0 {
			t.Errorf("got %+v", event)
		}
	})
	t.Run("another name on an allowed connection is refused", func(t *testing.T) {
		wantNetworkRefusal(t, b, "curl -sS -H 'Host: other.berth.test' http://web.berth.test:$PLAIN/",
			`HTTP host "other.berth.test" differs`)
		wantNetworkRefusal(t, b,
			"curl -sS --cacert roots.pem --connect-to ::web.berth.test: https://other.berth.test:$SECURE/",
			`TLS server name "other.berth.test" differs`)
		o.wantNoRequest(t, "other.berth.test")
	})
	t.Run("ports and closed addresses hold under a wildcard", func(t *testing.T) {
		allow(t, b, "*.berth.test:"+o.closed)
		wantNetworkRefusal(t, b, "cat < /dev/tcp/web.berth.test/$GREETER", "--allow web.berth.test:"+o.greeter)
		wantNetworkRefusal(t, b, "head -1 < /dev/tcp/closed.berth.test/$CLOSED", "egress.allow_internal")
	})
	t.Run("a server speaks first, and an update ends the connection", func(t *testing.T) {
		allow(t, b, "other.berth.test")
		talk := b.Begin(t, Job{
			Command: "exec 3<> /dev/tcp/other.berth.test/$GREETER; read -u 3 greeting; " +
				"printf 'got %s' $greeting >&3; cat <&3",
		})
		b.AwaitOutput(t, talk, "got welcome")
		allow(t, b, "web.berth.test")
		result := b.Wait(t, talk)
		if !strings.Contains(result.Stderr, "reset") || !strings.Contains(result.Stderr, "allow-list") {
			t.Errorf("got %+v", result)
		}
	})
	t.Run("a pause ends a connection, and the next one works", func(t *testing.T) {
		allow(t, b, "other.berth.test", "web.berth.test")
		talk := b.Begin(t, Job{Command: "cat < /dev/tcp/other.berth.test/$GREETER; echo ended"})
		b.AwaitOutput(t, talk, "welcome")
		b.Pause(t, b.ID)
		b.Want(t, "head -1 < /dev/tcp/other.berth.test/$GREETER", "welcome")
		if result := b.Wait(t, talk); result.Stdout != "welcome\nended\n" {
			t.Errorf("got %+v", result)
		}
	})
	t.Run("a terminal is told of a refusal too", func(t *testing.T) {
		said := b.OpenShell(t, b.ID, "main").Run("curl -sS http://api.berth.test:$PLAIN/denied")
		if !strings.Contains(said, "--allow api.berth.test") {
			t.Errorf("the terminal shows %q", said)
		}
	})
	t.Run("the cap on bytes outlasts a pause, as does the list", func(t *testing.T) {
		wantNetworkRefusal(t, b, "curl -sS -o /dev/null http://web.berth.test:$PLAIN/large", "limits.network_mib")
		b.Pause(t, b.ID)
		wantNetworkRefusal(t, b, "curl -sS http://web.berth.test:$PLAIN/spent", "limits.network_mib")
		o.wantNoRequest(t, "/spent")
		awaitNetworkEvent(t, b, protocol.AuditEvent{Kind: protocol.AuditConnection, Name: "web.berth.test",
			Result: protocol.ResultRefused, Detail: "limits.network_mib"})
	})
}

func (o *outside) testCeiling(t *testing.T) {
	capped := o.ForTenant(t, "capped")
	create := func(request protocol.CreateRequest) error {
		return Failure(capped.Client.CreateSession(Bounded(t), request))
	}
	WantCode(t, create(protocol.CreateRequest{Network: &protocol.Network{Allow: []string{"web.berth.test"}}}),
		protocol.ErrLimitExceeded, "max_network")
	WantCode(t, create(protocol.CreateRequest{Network: &protocol.Network{Allow: []string{"https://web.berth.test/"}}}),
		protocol.ErrInvalidRequest, "not a URL")

	b := capped.NewBox(t, protocol.CreateRequest{
		Env: o.env(), Network: &protocol.Network{Allow: []string{"*.berth.test:" + o.plain}},
	})
	widen := protocol.UpdateRequest{Network: &protocol.Network{Allow: []string{"*"}}}
	WantCode(t, Failure(b.Client.UpdateSession(Bounded(t), b.ID, widen)), protocol.ErrLimitExceeded, "max_network")
	b.Want(t, "curl -sS http://web.berth.test:$PLAIN/", "web.berth.test")
	wantNetworkRefusal(t, b, "cat < /dev/tcp/impostor.test/$PLAIN", "max_network")
}
