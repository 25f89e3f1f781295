package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// secureCluster has TLS at its gateways, mutual TLS behind them, and signing keys of its own.
type secureCluster struct {
	*Cluster
	authority *servers.Authority
	web       *http.Client
	mutual    []string
	front     []string
}

var clusterOldKey, clusterNewKey = strings.Repeat("old ", 9) + "key", strings.Repeat("new ", 9) + "key"

func newSecureCluster(t *testing.T) *secureCluster {
	c := &secureCluster{Cluster: newCluster(t), authority: servers.NewAuthority(t)}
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
	Must(t, err)
	Must(t, os.Mkdir(filepath.Join(dir, "keys"), 0o700))
	ring := "\ufeff" + strings.Join(keys, " \r\n\r\n")
	for name, text := range map[string]string{"master": string(master), "token": ring, "cluster": ring} {
		Must(t, os.WriteFile(filepath.Join(dir, "keys", name+".key"), []byte(text), 0o600))
	}
	return dir
}

func (c *secureCluster) gateway(t *testing.T, listen string, settings []string, keys ...string) (*Site, *Daemon) {
	data := c.folder(t, keys...)
	d := start(t, append(append([]string{"gateway", "--data", data, "--redis", c.Redis.URL, "--listen", listen},
		c.front...), settings...)...)
	s := NewSite(t, "https://"+d.Await(t, `gateway listening.* address=(\S+)\s`), data)
	s.Client = c.clientOf(t, s, s.Admin)
	return s, d
}

func (c *secureCluster) clientOf(t *testing.T, s *Site, token string) *client.Client {
	made, err := client.New(s.URL, token, client.WithHTTPClient(c.web))
	Must(t, err)
	return made
}

func (c *secureCluster) vmhost(t *testing.T, name string) *Daemon {
	return c.VMHost(t, name,
		append([]string{"--data", c.folder(t, clusterOldKey, clusterNewKey)}, c.mutual...)...)
}

// host runs berth host as an operator.
func (c *secureCluster) host(t *testing.T, s *Site, args ...string) string {
	return s.CLI(t, append([]string{
		"BERTH_CA_FILE=" + c.authority.File, "BERTH_TOKEN=" + s.Token(t, "--scope", "operator"), "host",
	}, args...)...)
}

func TestClusterKeepsWorkingWhileItsPartsAreReplaced(t *testing.T) {
	const anyPort, woke = "127.0.0.1:0", `session running.* session=`
	c := newSecureCluster(t)
	a := c.vmhost(t, "a")
	one, firstRun := c.gateway(t, anyPort, c.mutual, clusterOldKey)
	two, _ := c.gateway(t, anyPort, c.mutual, clusterOldKey, clusterNewKey)

	// Nobody attends to the job. The terminal's session has only been used lately.
	sleepy := protocol.CreateRequest{IdleTimeout: Duration(time.Hour)}
	job, desk := two.NewBox(t, sleepy), two.NewBox(t, sleepy)
	process := job.Begin(t, protocol.ProcessRequest{Command: "echo before; read -r; echo after", Stdin: true})
	sh := one.OpenShell(t, desk.ID, "main")
	sh.Run("KEPT=yes")
	b := c.vmhost(t, "b")

	stage(t, "only an operator who trusts the certificate sees hosts", func(t *testing.T) {
		WantCode(t, Failure(two.Client.Hosts(Bounded(t))), protocol.ErrForbidden, "operator")
		WantCode(t, Failure(two.Client.DrainHost(Bounded(t), "a")), protocol.ErrForbidden, "operator")
		operator := c.clientOf(t, two, two.Token(t, "--scope", "operator"))
		WantCode(t, Failure(operator.DrainHost(Bounded(t), "z")), protocol.ErrHostNotFound, `"z"`)
		Eventually(t, "a is listed with both sessions", func() bool {
			hosts, err := operator.Hosts(Bounded(t))
			return err == nil && len(hosts) == 2 && hosts[0].Awake == 2 && hosts[1].Awake == 0 &&
				hosts[0].FreeMiB < hosts[0].CapacityMiB
		})
		wantRefusal(t, []string{"BERTH_CA_FILE"}, "BERTH_URL="+two.URL, "BERTH_TOKEN="+two.Admin, "host", "ls")
	})

	stage(t, "a gateway with a stranger's certificate is refused", func(t *testing.T) {
		cert, key := c.authority.Issue("berth-cluster")
		stranger, d := c.gateway(t, anyPort, append([]string{
			"BERTH_CLUSTER_TLS_CERT_FILE=" + cert, "BERTH_CLUSTER_TLS_KEY_FILE=" + key,
		}, c.mutual[2:]...), clusterOldKey)
		WantCode(t, Failure(stranger.Client.Session(Bounded(t), job.ID)), protocol.ErrUnavailable,
			"do not trust each other")
		d.Await(t, "cluster_tls")
	})

	stage(t, "a drain moves the command and keeps the socket", func(t *testing.T) {
		var drained protocol.Host
		Must(t, json.Unmarshal([]byte(c.host(t, two, "drain", "a", "--json")), &drained))
		if drained.State != protocol.HostDrained || drained.Awake != 0 || len(a.Machines()) != 0 {
			t.Errorf("after the drain the host is %+v, with the machines %v", drained, a.Machines())
		}
		b.Await(t, woke+job.ID)
		sh.Want("echo $KEPT", "yes")
		sh.WantSameSocket()
		table := strings.Join(strings.Fields(c.host(t, two, "ls")), " ")
		if !strings.Contains(table, " a drained 0 ") || !strings.Contains(table, " b ready ") {
			t.Errorf("berth host ls prints %s", table)
		}
		a.Interrupt(t)
	})

	stage(t, "a terminal sleeps and wakes while Redis is away", func(t *testing.T) {
		c.Redis.Stop()
		two.Pause(t, desk.ID)
		sh.AwaitState(protocol.StatePaused)
		sh.Want("echo $KEPT", "yes")
		sh.WantSameSocket()
		c.Redis.Start()
	})

	// What these start must outlast a subtest.
	minted, err := one.Client.MintToken(Bounded(t), desk.ID, protocol.TokenRequest{})
	Must(t, err)
	firstRun.Interrupt(t)
	rotated, _ := c.gateway(t, strings.TrimPrefix(one.URL, "https://"), c.mutual, clusterNewKey, clusterOldKey)

	stage(t, "a socket and tokens outlive a gateway's restart with a new key", func(t *testing.T) {
		sh.Want("echo $KEPT", "yes")
		if status, _ := sh.Socket.Status(); status.Reconnects == 0 {
			t.Error("the socket never reconnected")
		}
		Must(t, Failure(c.clientOf(t, rotated, minted.Token).Session(Bounded(t), desk.ID)))
		Must(t, Failure(c.clientOf(t, two, rotated.Admin).Session(Bounded(t), desk.ID)))
		last, _ := c.gateway(t, anyPort, c.mutual, clusterNewKey)
		Must(t, Failure(c.clientOf(t, last, rotated.Admin).Session(Bounded(t), desk.ID)))
		WantCode(t, Failure(c.clientOf(t, last, minted.Token).Session(Bounded(t), desk.ID)), protocol.ErrTokenInvalid,
			"signature")
	})

	// With no other host, the command waits for the next to start. A session that was put to sleep stays so.
	two.Pause(t, desk.ID)
	b.Interrupt(t)
	next := c.vmhost(t, "c")
	next.Await(t, woke+job.ID)
	Must(t, two.Client.WriteStdin(Bounded(t), job.ID, process, []byte("\n"), client.StdinOptions{}))
	if result := job.Wait(t, process); result.Status != protocol.StatusExited || result.Stdout != "before\nafter\n" {
		t.Errorf("after two moves, got %+v", result)
	}
	if got := two.Session(t, desk.ID); got.State != protocol.StatePaused {
		t.Errorf("the session that slept is %s", got.State)
	}
	for _, id := range []string{job.ID, desk.ID} {
		Must(t, two.Client.DeleteSession(Bounded(t), id))
	}
}

func TestClientVerbsTrustALocalUpWithTLS(t *testing.T) {
	data := t.TempDir()
	cert, key := servers.NewAuthority(t).Issue("localhost")
	sow(t, data)
	d := start(t, "up", "--data", data, "--listen", "127.0.0.1:0",
		"BERTH_TLS_CERT_FILE="+cert, "BERTH_TLS_KEY_FILE="+key)
	d.Await(t, `https://localhost:\d+/#token=`)
	list, err := Berth(t, "host", "ls", "--data", data).CombinedOutput()
	if err != nil || !strings.Contains(string(list), " ready ") {
		t.Errorf("berth host ls: %v: %s", err, list)
	}
}

// stage runs a subtest that those after it build on.
func stage(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	if !t.Run(name, test) {
		t.FailNow()
	}
}
