package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/directory"
)

// fencedPair is a cluster of two vmhosts with short leases, each with room for one session.
type fencedPair struct {
	*cluster
	*site
	bucket    *faultyBucket
	hosts     map[string]*daemon
	directory directory.Directory
}

func fencingLease() time.Duration { return patience / 30 }

func newFencedPair(t *testing.T) *fencedPair {
	p := &fencedPair{cluster: newCluster(t), hosts: map[string]*daemon{}}
	p.bucket = p.faultyBucket(t)
	p.site, _ = p.gateway(t)
	settings := []string{"BERTH_LEASE=" + fencingLease().String(), "BERTH_CAPACITY_MIB=1024", "BERTH_LIMITS_MEMORY_MIB=1024"}
	for _, name := range []string{"a", "b"} {
		p.hosts[name] = p.vmhost(t, name, settings...)
	}
	var err error
	p.directory, err = directory.Open(t.Context(), p.redis.URL)
	must(t, err)
	t.Cleanup(func() { _ = p.directory.Close() })
	return p
}

func (p *fencedPair) holder(t *testing.T, id string) string {
	routes, err := p.directory.Lookup(bounded(t), id)
	if err != nil {
		return ""
	}
	return routes[0].Holder
}

func (p *fencedPair) awaitBoth(t *testing.T) {
	eventually(t, "both hosts are listed", func() bool {
		hosts, _ := p.directory.Hosts(bounded(t))
		return len(hosts) == 2
	})
}

// suspend stops a daemon until thaw, or the end of the test.
func (d *daemon) suspend(t *testing.T) (thaw func()) {
	thaw = func() { must(t, d.cmd.Process.Signal(syscall.SIGCONT)) }
	must(t, d.cmd.Process.Signal(syscall.SIGSTOP))
	t.Cleanup(thaw)
	return thaw
}

func (p *fencedPair) awaitLapse(t *testing.T, id string, hostsLeft int) {
	eventually(t, "the lease has run out", func() bool {
		hosts, err := p.directory.Hosts(bounded(t))
		return err == nil && p.holder(t, id) == "" && len(hosts) == hostsLeft
	})
}

// freeze stops the host of a session until its lease has run out. Half a lease later, the other takes the session unasked.
func (p *fencedPair) freeze(t *testing.T, id string) (vm int, thaw func()) {
	p.awaitBoth(t)
	host := p.hosts[p.session(t, id).Host]
	vm, thaw = onlyMachine(t, host), host.suspend(t)
	p.awaitLapse(t, id, 1)
	return vm, thaw
}

func TestFencing(t *testing.T) {
	p := newFencedPair(t)
	a, b := p.hosts["a"], p.hosts["b"]

	t.Run("hosts share the work, and refuse more than they have room for", func(t *testing.T) {
		first, second := p.create(t, protocol.CreateRequest{}), p.create(t, protocol.CreateRequest{})
		p.ask(t, p.admin, "POST /v1/sessions", "").wantProblem(t, protocol.ErrNoCapacity, "1024 MiB")
		p.ask(t, p.admin, "POST /v1/sessions", `{"limits": {"memory_mib": 2000}}`).wantProblem(t, protocol.ErrNoCapacity)
		if strings.Contains(a.log.String()+b.log.String(), "memory_mib=2000") {
			t.Error("a full host booted a template for a session that it refused")
		}
		p.pause(t, first)
		p.create(t, protocol.CreateRequest{})
		resume := "POST /v1/sessions/" + first + "/resume"
		p.ask(t, p.admin, resume, "").wantProblem(t, protocol.ErrNoCapacity)

		// Its last host is full, so each of these asks that one and then the other.
		p.cli(t, "rm", second)
		p.atOnce(t, 16, resume, nil)
		wantMachines(t, 2, a, b)
	})

	t.Run("simultaneous creates and wakes make one machine", func(t *testing.T) {
		paths := p.atOnce(t, 8, "POST /v1/sessions", http.Header{"Idempotency-Key": {time.Now().String()}})
		defer p.ask(t, p.admin, "DELETE "+paths[0], "")
		if len(paths) != 1 {
			t.Fatalf("one key made %v", paths)
		}
		wantMachines(t, 1, a, b)
		p.atOnce(t, 1, "POST "+paths[0]+"/pause", nil)
		p.atOnce(t, 8, "POST "+paths[0]+"/resume", nil)
		wantMachines(t, 1, a, b)
	})

	id := p.storeThenChange(t)

	t.Run("Redis forgets or restarts", func(t *testing.T) {
		sh, host := p.openShell(t, id, "main"), p.hosts[p.session(t, id).Host]
		vm := onlyMachine(t, host)
		for _, harm := range []func(){p.redis.Flush, p.redis.Flush, func() {
			p.redis.Stop()
			sh.want(fmt.Sprintf("sleep %.1f; echo $STATE", 1.2*fencingLease().Seconds()), "later")
			p.redis.Start()
		}} {
			harm()
			eventually(t, "the host has its lease again", func() bool {
				if got, err := p.client.Session(bounded(t), id); err == nil && got.State != protocol.StateRunning {
					t.Fatalf("the session is %s (%s)", got.State, got.Detail)
				}
				return p.holder(t, id) != ""
			})
			sh.want("echo $STATE", "later")
		}
		sh.wantSameSocket()
		if onlyMachine(t, host) != vm {
			t.Error("the machine was replaced")
		}
	})

	t.Run("a host cut off from Redis and the bucket freezes its machine until it is back", func(t *testing.T) {
		sh, host := p.openShell(t, id, "main"), p.hosts[p.session(t, id).Host]
		sh.want("echo $STATE", "later")
		lapses := func() int { return strings.Count(host.log.String(), "freezing the machine") }
		before := lapses()
		p.bucket.fault.Store(new(failMidUpload))
		p.redis.Stop()
		eventually(t, "the machine is frozen", func() bool { return lapses() > before })
		p.bucket.heal()
		sh.want("echo $STATE", "later")
		p.redis.Start()
		eventually(t, "the host has its lease again", func() bool { return p.holder(t, id) != "" })
	})

	t.Run("a frozen host that nobody replaced carries on", func(t *testing.T) {
		p.awaitBoth(t)
		sh, host, other := p.openShell(t, id, "main"), a, b
		if p.session(t, id).Host == "b" {
			host, other = b, a
		}
		other.suspend(t) // or it would race the thaw for the session
		vm, thaw := onlyMachine(t, host), host.suspend(t)
		p.awaitLapse(t, id, 0)
		sh.send("echo typed-$STATE\r")
		thaw()
		sh.expect("typed-later")
		sh.wantSameSocket()
		if !alive(vm) {
			t.Error("the machine was killed")
		}
		eventually(t, "the host has its lease again", func() bool { return p.holder(t, id) != "" })
	})

	t.Run("a frozen host that was replaced kills its copy", func(t *testing.T) {
		vm, thaw := p.freeze(t, id)
		p.wantCrashAndRestore(t, id, protocol.ReasonHostLost)
		sh := p.openShell(t, id, "main")
		sh.run("COPY=new")
		thaw()
		// A VMM that has died counts as a machine until its host has reaped it.
		eventually(t, "the old copy has ended", func() bool { return !slices.Contains(append(a.machines(), b.machines()...), vm) })
		sh.want("echo $COPY", "new")
		wantMachines(t, 1, a, b)
	})

	t.Run("a host that thaws while it is being replaced kills its copy", func(t *testing.T) {
		seizing, proceed := make(chan struct{}), make(chan struct{})
		arrived, release := sync.OnceFunc(func() { close(seizing) }), sync.OnceFunc(func() { close(proceed) })
		defer release()
		p.bucket.onWrite("/record", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			arrived()
			<-proceed
			server.ServeHTTP(w, r)
		})
		vm, thaw := p.freeze(t, id)
		ctx := bounded(t)
		var asking sync.WaitGroup
		asking.Go(func() { _, _ = p.client.Session(ctx, id) })
		select {
		case <-seizing:
		case <-ctx.Done():
			t.Fatal("no host tried to take the session")
		}
		thaw()
		eventually(t, "the old host has its lease again", func() bool { return p.holder(t, id) != "" })
		release()
		asking.Wait()
		eventually(t, "the copy that can never be stored has ended", func() bool { return !alive(vm) })
		if got := p.awaitState(t, id, protocol.StateCrashed); got.Reason != protocol.ReasonHostLost {
			t.Errorf("the session crashed with %s", got.Reason)
		}
	})
}
