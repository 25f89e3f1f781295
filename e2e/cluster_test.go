package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// secureCluster has TLS at its gateways, mutual TLS behind them, and signing keys of its own.
type secureCluster struct {
	*cluster
	authority *servers.Authority
	web       *http.Client
	mutual    []string
	front     []string
}

var clusterOldKey, clusterNewKey = strings.Repeat("old ", 9) + "key", strings.Repeat("new ", 9) + "key"

func newSecureCluster(t *testing.T) *secureCluster {
	c := &secureCluster{cluster: newCluster(t), authority: servers.NewAuthority(t)}
	inner := servers.NewAuthority(t)
	cert, key := inner.Issue("berth-cluster")
	c.mutual = []string{
		"BERTH_CLUSTER_TLS_CERT_FILE=" + cert, "BERTH_CLUSTER_TLS_KEY_FILE=" + key,
		"BERTH_CLUSTER_TLS_CA_FILE=" + inner.File, "BERTH_CLUSTER_TLS_SERVER_NAME=berth-cluster",
	}
	cert, key = c.authority.Issue("127.0.0.1")
	c.front = []string{"BERTH_TLS_CERT_FILE=" + cert, "BERTH_TLS_KEY_FILE=" + key}
	c.web = &http.Client{Transport: &http.Transport{TLSClientConfig: c.authority.Trust(), ForceAttemptHTTP2: true}}
	t.Cleanup(c.web.CloseIdleConnections)
	return c
}

// folder returns a data folder whose token and cluster keys are these.
func (c *secureCluster) folder(t *testing.T, keys ...string) string {
	dir := t.TempDir()
	master, err := os.ReadFile(filepath.Join(sharedKeys, "master.key"))
	must(t, err)
	must(t, os.Mkdir(filepath.Join(dir, "keys"), 0o700))
	ring := "\ufeff" + strings.Join(keys, " \r\n\r\n")
	for name, text := range map[string]string{"master": string(master), "token": ring, "cluster": ring} {
		must(t, os.WriteFile(filepath.Join(dir, "keys", name+".key"), []byte(text), 0o600))
	}
	return dir
}

func (c *secureCluster) gateway(t *testing.T, listen string, settings []string, keys ...string) (*site, *daemon) {
	data := c.folder(t, keys...)
	d := start(t, append(append([]string{"gateway", "--data", data, "--redis", c.redis.URL, "--listen", listen}, c.front...), settings...)...)
	s := newSite(t, "https://"+d.await(t, `gateway listening.* address=(\S+)\s`), data)
	s.client = c.clientOf(t, s, s.admin)
	return s, d
}

func (c *secureCluster) clientOf(t *testing.T, s *site, token string) *client.Client {
	made, err := client.New(s.url, token, client.WithHTTPClient(c.web))
	must(t, err)
	return made
}

func (c *secureCluster) vmhost(t *testing.T, name string) *daemon {
	return c.cluster.vmhost(t, name, append([]string{"--data", c.folder(t, clusterOldKey, clusterNewKey)}, c.mutual...)...)
}

// host runs berth host as an operator.
func (c *secureCluster) host(t *testing.T, s *site, args ...string) string {
	return s.cli(t, append([]string{"BERTH_CA_FILE=" + c.authority.File, "BERTH_TOKEN=" + s.token(t, "--scope", "operator"), "host"}, args...)...)
}

func TestClusterKeepsWorkingWhileItsPartsAreReplaced(t *testing.T) {
	const anyPort, woke = "127.0.0.1:0", `session running.* session=`
	c := newSecureCluster(t)
	a := c.vmhost(t, "a")
	one, firstRun := c.gateway(t, anyPort, c.mutual, clusterOldKey)
	two, _ := c.gateway(t, anyPort, c.mutual, clusterOldKey, clusterNewKey)

	// Nobody attends to the job. The terminal's session has only been used lately.
	sleepy := protocol.CreateRequest{IdleTimeout: duration(time.Hour)}
	job, desk := two.newBox(t, sleepy), two.newBox(t, sleepy)
	process := job.begin(t, protocol.ProcessRequest{Command: "echo before; read -r; echo after", Stdin: true})
	sh := one.openShell(t, desk.id, "main")
	sh.run("KEPT=yes")
	b := c.vmhost(t, "b")

	step := func(name string, run func(t *testing.T)) {
		if !t.Run(name, run) {
			t.FailNow()
		}
	}
	step("only an operator who trusts the certificate sees hosts", func(t *testing.T) {
		wantCode(t, failure(two.client.Hosts(bounded(t))), protocol.ErrForbidden, "operator")
		wantCode(t, failure(two.client.DrainHost(bounded(t), "a")), protocol.ErrForbidden, "operator")
		operator := c.clientOf(t, two, two.token(t, "--scope", "operator"))
		wantCode(t, failure(operator.DrainHost(bounded(t), "z")), protocol.ErrHostNotFound, `"z"`)
		eventually(t, "a is listed with both sessions", func() bool {
			hosts, err := operator.Hosts(bounded(t))
			return err == nil && len(hosts) == 2 && hosts[0].Awake == 2 && hosts[1].Awake == 0 && hosts[0].FreeMiB < hosts[0].CapacityMiB
		})
		wantRefusal(t, []string{"BERTH_CA_FILE"}, "BERTH_URL="+two.url, "BERTH_TOKEN="+two.admin, "host", "ls")
	})

	step("a gateway with a stranger's certificate is refused", func(t *testing.T) {
		cert, key := c.authority.Issue("berth-cluster")
		stranger, d := c.gateway(t, anyPort, append([]string{"BERTH_CLUSTER_TLS_CERT_FILE=" + cert, "BERTH_CLUSTER_TLS_KEY_FILE=" + key}, c.mutual[2:]...), clusterOldKey)
		wantCode(t, failure(stranger.client.Session(bounded(t), job.id)), protocol.ErrUnavailable, "do not trust each other")
		d.await(t, "cluster_tls")
	})

	step("a drain moves the command and keeps the socket", func(t *testing.T) {
		var drained protocol.Host
		must(t, json.Unmarshal([]byte(c.host(t, two, "drain", "a", "--json")), &drained))
		if drained.State != protocol.HostDrained || drained.Awake != 0 || len(a.machines()) != 0 {
			t.Errorf("after the drain the host is %+v, with the machines %v", drained, a.machines())
		}
		b.await(t, woke+job.id)
		sh.want("echo $KEPT", "yes")
		sh.wantSameSocket()
		if table := strings.Join(strings.Fields(c.host(t, two, "ls")), " "); !strings.Contains(table, " a drained 0 ") || !strings.Contains(table, " b ready ") {
			t.Errorf("berth host ls prints %s", table)
		}
		a.interrupt(t)
	})

	step("a terminal sleeps and wakes while Redis is away", func(t *testing.T) {
		c.redis.Stop()
		two.pause(t, desk.id)
		sh.awaitState(protocol.StatePaused)
		sh.want("echo $KEPT", "yes")
		sh.wantSameSocket()
		c.redis.Start()
	})

	// What these start must outlast a subtest.
	minted, err := one.client.MintToken(bounded(t), desk.id, protocol.TokenRequest{})
	must(t, err)
	firstRun.interrupt(t)
	rotated, _ := c.gateway(t, strings.TrimPrefix(one.url, "https://"), c.mutual, clusterNewKey, clusterOldKey)

	step("a socket and tokens outlive a gateway's restart with a new key", func(t *testing.T) {
		sh.want("echo $KEPT", "yes")
		if status, _ := sh.socket.Status(); status.Reconnects == 0 {
			t.Error("the socket never reconnected")
		}
		must(t, failure(c.clientOf(t, rotated, minted.Token).Session(bounded(t), desk.id)))
		must(t, failure(c.clientOf(t, two, rotated.admin).Session(bounded(t), desk.id)))
		last, _ := c.gateway(t, anyPort, c.mutual, clusterNewKey)
		must(t, failure(c.clientOf(t, last, rotated.admin).Session(bounded(t), desk.id)))
		wantCode(t, failure(c.clientOf(t, last, minted.Token).Session(bounded(t), desk.id)), protocol.ErrTokenInvalid, "signature")
	})

	// With no other host, the command waits for the next to start. A session that was put to sleep stays so.
	two.pause(t, desk.id)
	b.interrupt(t)
	next := c.vmhost(t, "c")
	next.await(t, woke+job.id)
	must(t, two.client.WriteStdin(bounded(t), job.id, process, []byte("\n"), client.StdinOptions{}))
	if result := job.wait(t, process); result.Status != protocol.StatusExited || result.Stdout != "before\nafter\n" {
		t.Errorf("after two moves, got %+v", result)
	}
	if got := two.session(t, desk.id); got.State != protocol.StatePaused {
		t.Errorf("the session that slept is %s", got.State)
	}
	for _, id := range []string{job.id, desk.id} {
		must(t, two.client.DeleteSession(bounded(t), id))
	}
}

func TestClientVerbsTrustALocalUpWithTLS(t *testing.T) {
	data := t.TempDir()
	cert, key := servers.NewAuthority(t).Issue("localhost")
	sow(t, data)
	d := start(t, "up", "--data", data, "--listen", "127.0.0.1:0", "BERTH_TLS_CERT_FILE="+cert, "BERTH_TLS_KEY_FILE="+key)
	d.await(t, `https://localhost:\d+/#token=`)
	if list, err := berth(t, "host", "ls", "--data", data).CombinedOutput(); err != nil || !strings.Contains(string(list), " ready ") {
		t.Errorf("berth host ls: %v: %s", err, list)
	}
}
