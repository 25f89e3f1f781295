package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-sh/berth/e2e/chaos"
	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol/client"
	"github.com/berth-sh/berth/protocol/cluster/directory"
)

const (
	chaosMemoryMiB = 1024
	chaosDiskMiB   = 8 << 10
)

// chaosHistory is all that has been seen, in order.
type chaosHistory struct {
	mu     sync.Mutex
	events []chaos.Event
	stored map[string][]chaos.Event // by session, and then by revision
}

// note returns the event's place in the history.
func (h *chaosHistory) note(e chaos.Event) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	if e.At.IsZero() {
		e.At = time.Now()
	}
	h.events = append(h.events, e)
	if e.Kind == chaos.Stored {
		stored := append(slices.Clone(h.stored[e.Session]), e)
		slices.SortStableFunc(stored, func(a, b chaos.Event) int { return int(a.Record.Revision - b.Record.Revision) })
		h.stored[e.Session] = stored
	}
	return len(h.events) - 1
}

func (h *chaosHistory) since(place int) []chaos.Event {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clip(h.events[place:])
}

// records returns the writes of a session's record that the bucket has accepted, by revision.
func (h *chaosHistory) records(id string) []chaos.Event {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.stored[id]
}

func (h *chaosHistory) latest(id string) chaos.Record {
	records := h.records(id)
	return records[len(records)-1].Record
}

// lastOwned returns the latest record in which a host had the session.
func (h *chaosHistory) lastOwned(id string) chaos.Record {
	for _, e := range slices.Backward(h.records(id)) {
		if e.Record.Owner != "" {
			return e.Record
		}
	}
	return chaos.Record{}
}

// chaosHost is a vmhost over all its runs. It has its own way to Redis and to the bucket, so it can be cut off.
type chaosHost struct {
	*Daemon            // nil while it is down
	name, data, bucket string
	redis              *chaosWire
	lease              time.Duration
	disk               *Disk       // nil unless data is on one that can be filled
	outage             atomic.Bool // of the bucket, for this host alone
}

type chaosGateway struct {
	*Daemon
	name, data string
	address    atomic.Pointer[string] // nil while it is down
}

// chaosCluster is two gateways and three vmhosts. Its site's client reaches any gateway that is up.
type chaosCluster struct {
	*Cluster
	*Site
	size      chaosSize
	history   chaosHistory
	bucket    *chaosBucket
	directory directory.Directory
	gateways  [2]chaosGateway
	hosts     [3]*chaosHost
	runs      []*Daemon
	// orphans has the command lines of the VMMs whose hosts were killed, by pid.
	orphans map[int]string
	// settings are for the hosts that start from now on.
	settings []string
}

// newChaosCluster puts the hosts' data folders on the disks, if there are any.
func newChaosCluster(t *testing.T, cluster *Cluster, size chaosSize, disks ...*Disk) *chaosCluster {
	c := &chaosCluster{Cluster: cluster, size: size, orphans: map[int]string{}}
	c.history.stored = map[string][]chaos.Event{}
	c.bucket = newChaosBucket(t, c.Bucket, &c.history)
	for i, name := range []string{"a", "b", "c"} {
		h := &chaosHost{
			name: name, data: c.DataDir(t), redis: newChaosWire(t, strings.TrimPrefix(c.Redis.URL, "redis://")),
		}
		if disks != nil {
			h.disk, h.data = disks[i], disks[i].Dir
			Must(t, os.Symlink(c.Keys, filepath.Join(h.data, "keys")))
		}
		h.bucket, c.hosts[i] = c.bucket.proxy(t, h), h
	}
	for i := range c.gateways {
		c.gateways[i].name, c.gateways[i].data = fmt.Sprint(i+1), c.DataDir(t)
	}
	t.Cleanup(func() {
		for _, d := range c.runs {
			d.Kill()
		}
		if t.Failed() {
			c.keepEvidence(t)
		}
	})
	var err error
	c.directory, err = directory.Open(t.Context(), c.Redis.URL)
	Must(t, err)
	t.Cleanup(func() { _ = c.directory.Close() })

	c.startGateways(t)
	c.Site = NewSite(t, "http://"+*c.gateways[0].address.Load(), c.gateways[0].data)
	balancer := &http.Transport{DialContext: c.dialGateway, MaxIdleConnsPerHost: 8}
	t.Cleanup(balancer.CloseIdleConnections)
	c.Client, err = client.New(c.URL, c.Admin, client.WithHTTPClient(&http.Client{Transport: balancer}))
	Must(t, err)
	return c
}

func (c *chaosCluster) dialGateway(ctx context.Context, network, _ string) (net.Conn, error) {
	for _, i := range rand.Perm(len(c.gateways)) {
		if address := c.gateways[i].address.Load(); address != nil {
			return new(net.Dialer).DialContext(ctx, network, *address)
		}
	}
	return nil, errors.New("no gateway is up")
}

func (c *chaosCluster) launch(t *testing.T, args ...string) *Daemon {
	d := launch(t, append(args, "--listen", "127.0.0.1:0")...)
	c.runs = append(c.runs, d)
	return d
}

// startGateways starts those that are down.
func (c *chaosCluster) startGateways(t *testing.T) {
	for i := range c.gateways {
		if g := &c.gateways[i]; g.address.Load() == nil {
			g.Daemon = c.launch(t, "gateway", "--data", g.data, "--redis", c.Redis.URL)
			g.address.Store(new(g.Await(t, `gateway listening.* address=(\S+)\s`)))
		}
	}
}

// runHosts leaves just the first few hosts running, with that lease unless it is zero.
func (c *chaosCluster) runHosts(t *testing.T, count int, lease time.Duration) {
	for i, h := range c.hosts {
		if h.Daemon != nil && (i >= count || h.lease != lease) {
			h.Interrupt(t)
			h.Daemon = nil
		}
	}
	for _, h := range c.hosts[:count] {
		if h.Daemon == nil {
			h.lease = lease
			c.startHost(t, h)
		}
	}
	Eventually(t, "the hosts are listed", func() bool {
		listed, _ := c.directory.Hosts(t.Context())
		return len(listed) == count
	})
}

func (c *chaosCluster) startHost(t *testing.T, h *chaosHost) {
	args := []string{
		"vmhost", "--data", h.data, "--redis", "redis://" + h.redis.Addr().
			String(), "--bucket", h.bucket, "--name", h.name,
		fmt.Sprint("BERTH_CAPACITY_MIB=", c.size.slots*chaosMemoryMiB), fmt.Sprint("BERTH_LIMITS_MEMORY_MIB=",
			chaosMemoryMiB),
	}
	if h.lease != 0 {
		args = append(args, "BERTH_LEASE="+h.lease.String())
	}
	h.Daemon = c.launch(t, append(args, c.settings...)...)
	h.Await(t, `vmhost ready`)
}

func (c *chaosCluster) killHost(h *chaosHost) {
	for _, pid := range h.Machines() {
		c.orphans[pid] = commandLineOf(pid)
	}
	h.Kill()
	h.Daemon = nil
}

// vmms returns the pids of the hosts' VMMs, and of any that outlived a host.
func (c *chaosCluster) vmms() (pids []int) {
	for pid, line := range c.orphans {
		if line != "" && commandLineOf(pid) == line {
			pids = append(pids, pid)
		}
	}
	for _, h := range c.hosts {
		if h.Daemon != nil {
			pids = append(pids, h.Machines()...)
		}
	}
	return pids
}

func (c *chaosCluster) machineFolders() (folders []string) {
	for _, h := range c.hosts {
		folders = append(folders, h.machineFolders()...)
	}
	return folders
}

func (h *chaosHost) machineFolders() []string {
	folders, _ := filepath.Glob(filepath.Join(h.data, "vmhost/machines/*"))
	return folders
}

// keepEvidence saves what is too long to print.
func (c *chaosCluster) keepEvidence(t *testing.T) {
	Must(t, os.MkdirAll("artifacts", 0o755))
	dir, err := os.MkdirTemp("artifacts", "chaos-")
	Must(t, err)
	var history []byte
	for _, e := range c.history.since(0) {
		line, err := json.Marshal(e)
		Must(t, err)
		history = append(append(history, line...), '\n')
	}
	Must(t, os.WriteFile(filepath.Join(dir, "history.jsonl"), history, 0o600))
	for i, d := range c.runs {
		name := fmt.Sprintf("%03d-%s.log", i, d.Verb)
		Must(t, os.WriteFile(filepath.Join(dir, name), []byte(d.Log.String()), 0o600))
	}
	t.Logf("the history and every log are in e2e/%s", dir)
}
