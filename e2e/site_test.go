package e2e

import (
	"bytes"
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// site is a gateway, as its users know it.
type site struct {
	url  string
	data string // holds its keys
	// admin is a token for the tenant default, and client uses it.
	admin  string
	client *client.Client
}

func newSite(t testing.TB, url, data string) *site {
	t.Helper()
	s := &site{url: url, data: data}
	s.admin = s.token(t, "--ttl", "12h")
	s.client = s.clientFor(t, s.admin)
	return s
}

// token runs berth token.
func (s *site) token(t testing.TB, flags ...string) string {
	t.Helper()
	return s.cli(t, append([]string{"token"}, flags...)...)
}

func (s *site) clientFor(t testing.TB, token string) *client.Client {
	t.Helper()
	c, err := client.New(s.url, token)
	must(t, err)
	return c
}

// cli returns the trimmed output of a client verb that must succeed.
func (s *site) cli(t testing.TB, args ...string) string {
	t.Helper()
	cmd := berth(t, append([]string{"BERTH_DATA=" + s.data, "BERTH_URL=" + s.url, "BERTH_TOKEN=" + s.admin}, args...)...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("berth %s: %v: %s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(output))
}

// bounded returns the context for one step of a test.
func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

func duration(d time.Duration) *protocol.Duration { return new(protocol.Duration(d)) }

// create returns the id of a new session, which never sleeps unless the request says so. It is deleted with the test.
func (s *site) create(t testing.TB, request protocol.CreateRequest) string {
	t.Helper()
	if request.IdleTimeout == nil {
		request.IdleTimeout = duration(0)
	}
	session, err := s.client.CreateSession(bounded(t), request)
	must(t, err)
	t.Cleanup(func() { _ = s.client.DeleteSession(bounded(t), session.ID) })
	return session.ID
}

func (s *site) session(t testing.TB, id string) *protocol.Session {
	t.Helper()
	session, err := s.client.Session(bounded(t), id)
	must(t, err)
	return session
}

func (s *site) pause(t testing.TB, id string) *protocol.Session {
	t.Helper()
	session, err := s.client.PauseSession(bounded(t), id)
	must(t, err)
	if session.State != protocol.StatePaused {
		t.Fatalf("after a pause the session is %s", session.State)
	}
	return session
}

func (s *site) awaitState(t testing.TB, id string, state protocol.State) (session *protocol.Session) {
	t.Helper()
	eventually(t, "the session is "+string(state), func() bool {
		session = s.session(t, id)
		return session.State == state
	})
	return session
}

// up is a running berth up.
type up struct {
	*site
	*daemon
	// link is the one that it printed.
	link string
}

func awaitUp(t testing.TB, d *daemon, data string) *up {
	t.Helper()
	link := d.await(t, `(http://\S+/#token=\S+)\s`)
	url, _, _ := strings.Cut(link, "/#")
	return &up{newSite(t, url, data), d, link}
}

// startUp runs a berth up for this test alone. A new data folder starts as a copy of the seed.
func startUp(t testing.TB, data string, args ...string) *up {
	t.Helper()
	sow(t, data, args...)
	return startUnseeded(t, data, args...)
}

func startUnseeded(t testing.TB, data string, args ...string) *up {
	t.Helper()
	return awaitUp(t, start(t, append([]string{"up", "--data", data, "--listen", "127.0.0.1:0"}, args...)...), data)
}

func sharedDir(t testing.TB) string {
	dir, err := os.MkdirTemp("", "berth-e2e-")
	must(t, err)
	afterAll = append(afterAll, func() { _ = os.RemoveAll(dir) })
	return dir
}

var theSharedUp *up

// sharedUp returns the berth up that tests share. It has the default settings,
// but that it also allows pages from http://*.localhost:7690 and http://localhost:7690.
// A process has its own and runs one test at a time, so its machines are the calling test's.
func sharedUp(t testing.TB) *up {
	t.Helper()
	if theSharedUp == nil {
		data := sharedDir(t)
		sow(t, data)
		d := launch(t, "up", "--data", data, "--listen", "127.0.0.1:0", "BERTH_ALLOWED_ORIGINS=http://*.localhost:7690,http://localhost:7690")
		afterAll = append(afterAll, d.kill)
		theSharedUp = awaitUp(t, d, data)
	}
	theSharedUp.showLogOnFailure(t)
	return theSharedUp
}

// holdPagePort keeps other workers from serving pages on port 7690 until the test ends.
func holdPagePort(t testing.TB) {
	for deadline := time.Now().Add(10 * patience); ; time.Sleep(100 * time.Millisecond) {
		lock, err := net.Listen("unix", "@berth-e2e-port-7690")
		if err == nil {
			t.Cleanup(func() { _ = lock.Close() })
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

// cluster is a Redis and a bucket, for which a test starts gateways and vmhosts.
type cluster struct {
	redis *servers.RedisServer
	// bucket may be replaced with a proxy for it, before a vmhost starts.
	bucket string
}

// The clusters of one process share their keys and their bucket, which starts as a copy of the seed's.
var sharedBucket, sharedKeys string

func newCluster(t testing.TB) *cluster {
	t.Helper()
	if sharedBucket == "" {
		sharedKeys = sharedDir(t)
		copySeedKey(t, sharedKeys)
		sharedBucket = s3.URLOfCopy(t, filepath.Join(seed(t), "bucket"))
	}
	return &cluster{redis: servers.Redis(t), bucket: sharedBucket}
}

// dataDir returns a new data folder with the cluster's keys.
func (c *cluster) dataDir(t testing.TB) string {
	dir := t.TempDir()
	must(t, os.Symlink(sharedKeys, filepath.Join(dir, "keys")))
	return dir
}

func (c *cluster) gateway(t testing.TB, args ...string) (*site, *daemon) {
	t.Helper()
	data := c.dataDir(t)
	d := start(t, append([]string{"gateway", "--data", data, "--redis", c.redis.URL, "--listen", "127.0.0.1:0"}, args...)...)
	return newSite(t, "http://"+d.await(t, `gateway listening.* address=(\S+)\s`), data), d
}

func (c *cluster) vmhost(t testing.TB, name string, args ...string) *daemon {
	t.Helper()
	d := start(t, append([]string{"vmhost", "--data", c.dataDir(t), "--redis", c.redis.URL, "--bucket", c.bucket, "--listen", "127.0.0.1:0", "--name", name}, args...)...)
	d.await(t, `vmhost ready`)
	return d
}
