package harness

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol/cluster/directory"
)

// Cluster is a Redis and a bucket, for which a test starts gateways and vmhosts.
type Cluster struct {
	Redis *servers.RedisServer
	// Bucket may be replaced with a proxy for it, before a vmhost starts.
	Bucket string
	// Keys is a folder that all its servers share.
	Keys string
	// Start runs berth with the arguments until the test ends.
	Start func(t testing.TB, args ...string) *Daemon
}

// DataDir returns a new data folder with the cluster's keys.
func (c *Cluster) DataDir(t testing.TB) string {
	dir := t.TempDir()
	Must(t, os.Symlink(c.Keys, filepath.Join(dir, "keys")))
	return dir
}

func (c *Cluster) Gateway(t testing.TB, args ...string) (*Site, *Daemon) {
	t.Helper()
	data := c.DataDir(t)
	usual := []string{"gateway", "--data", data, "--redis", c.Redis.URL, "--listen", "127.0.0.1:0"}
	d := c.Start(t, append(usual, args...)...)
	return NewSite(t, "http://"+d.Await(t, `gateway listening.* address=(\S+)\s`), data), d
}

func (c *Cluster) VMHost(t testing.TB, name string, args ...string) *Daemon {
	t.Helper()
	usual := []string{
		"vmhost", "--data", c.DataDir(t), "--redis", c.Redis.URL, "--bucket", c.Bucket,
		"--listen", "127.0.0.1:0", "--name", name,
	}
	d := c.Start(t, append(usual, args...)...)
	d.Await(t, `vmhost ready`)
	return d
}

type Interceptor = func(w http.ResponseWriter, r *http.Request, server http.Handler)

// FaultyBucket stands between a cluster's later vmhosts and their bucket.
type FaultyBucket struct{ fault atomic.Pointer[Interceptor] }

func (c *Cluster) FaultyBucket(t testing.TB) *FaultyBucket {
	b := &FaultyBucket{}
	c.Bucket = servers.Proxy(t, c.Bucket, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if fault := b.fault.Load(); fault != nil {
			(*fault)(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	})
	return b
}

// OnEvery hands the fault each request, until the bucket is healed.
func (b *FaultyBucket) OnEvery(fault Interceptor) { b.fault.Store(&fault) }

// OnWrite hands the fault each write of a key that contains part, until the bucket is healed.
func (b *FaultyBucket) OnWrite(part string, fault Interceptor) {
	b.fault.Store(new(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, part) {
			fault(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	}))
}

func (b *FaultyBucket) Heal() { b.fault.Store(nil) }

func FailMidUpload(w http.ResponseWriter, r *http.Request, _ http.Handler) {
	_, _ = io.CopyN(io.Discard, r.Body, r.ContentLength/2)
	w.WriteHeader(http.StatusInternalServerError)
}

// Stall takes a request and never answers it.
func Stall(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

// LoseAnswer lets a request take effect, and says that it failed.
func LoseAnswer(w http.ResponseWriter, r *http.Request, server http.Handler) {
	server.ServeHTTP(httptest.NewRecorder(), r)
	w.WriteHeader(http.StatusInternalServerError)
}

// FencedPair is a cluster of two vmhosts with short leases, each with room for one session.
type FencedPair struct {
	*Cluster
	*Site
	Faults    *FaultyBucket
	Hosts     map[string]*Daemon
	Directory directory.Directory
}

func FencingLease() time.Duration { return Patience / 30 }

func NewFencedPair(t *testing.T, c *Cluster) *FencedPair {
	p := &FencedPair{Cluster: c, Hosts: map[string]*Daemon{}}
	p.Faults = p.FaultyBucket(t)
	p.Site, _ = p.Gateway(t)
	settings := []string{
		"BERTH_LEASE=" + FencingLease().String(), "BERTH_CAPACITY_MIB=1024", "BERTH_LIMITS_MEMORY_MIB=1024",
	}
	for _, name := range []string{"a", "b"} {
		p.Hosts[name] = p.VMHost(t, name, settings...)
	}
	var err error
	p.Directory, err = directory.Open(t.Context(), p.Redis.URL)
	Must(t, err)
	t.Cleanup(func() { _ = p.Directory.Close() })
	return p
}

func (p *FencedPair) Holder(t *testing.T, id string) string {
	routes, err := p.Directory.Lookup(Bounded(t), id)
	if err != nil {
		return ""
	}
	return routes[0].Holder
}
