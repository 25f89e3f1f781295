package e2e

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

func awaitBoth(t *testing.T, p *FencedPair) {
	Eventually(t, "both hosts are listed", func() bool {
		hosts, _ := p.Directory.Hosts(Bounded(t))
		return len(hosts) == 2
	})
}

// suspend stops a daemon until thaw, or the end of the test.
func suspend(t *testing.T, d *Daemon) (thaw func()) {
	thaw = func() { Must(t, d.Cmd.Process.Signal(syscall.SIGCONT)) }
	Must(t, d.Cmd.Process.Signal(syscall.SIGSTOP))
	t.Cleanup(thaw)
	return thaw
}

func awaitLapse(t *testing.T, p *FencedPair, id string, hostsLeft int) {
	Eventually(t, "the lease has run out", func() bool {
		hosts, err := p.Directory.Hosts(Bounded(t))
		return err == nil && p.Holder(t, id) == "" && len(hosts) == hostsLeft
	})
}

// freeze stops the host of a session until its lease has run out.
// Half a lease later, the other takes the session unasked.
func freeze(t *testing.T, p *FencedPair, id string) (vm int, thaw func()) {
	awaitBoth(t, p)
	host := p.Hosts[p.Session(t, id).Host]
	vm, thaw = OnlyMachine(t, host), suspend(t, host)
	awaitLapse(t, p, id, 1)
	return vm, thaw
}

func TestFencing(t *testing.T) { OnBothRuntimes(t, testFencing) }

func testFencing(t *testing.T) {
	p := NewFencedPair(t, newCluster(t))
	a, b := p.Hosts["a"], p.Hosts["b"]
	id := p.StoreThenChange(t)
	box := Box{Site: p.Site, ID: id}

	t.Run("a frozen host that nobody replaced carries on", func(t *testing.T) {
		awaitBoth(t, p)
		sh, host, other := p.OpenShell(t, id, "main"), a, b
		if p.Session(t, id).Host == "b" {
			host, other = b, a
		}
		suspend(t, other) // or it would race the thaw for the session
		vm, thaw := OnlyMachine(t, host), suspend(t, host)
		awaitLapse(t, p, id, 0)
		sh.Send("echo typed-$STATE\r")
		thaw()
		sh.Expect("typed-later")
		sh.WantSameSocket()
		if !Alive(vm) {
			t.Error("the machine was killed")
		}
		Eventually(t, "the host has its lease again", func() bool { return p.Holder(t, id) != "" })
	})

	t.Run("a frozen host that was replaced kills its copy, and keeps its files", func(t *testing.T) {
		vm, thaw := freeze(t, p, id)
		crashed := awaitCrash(t, box, protocol.ReasonHostLost)
		Must(t, Failure(p.Client.ResumeSession(Bounded(t), id)))
		wantBackAtCheckpoint(t, box, crashed)
		sh := p.OpenShell(t, id, "main")
		sh.Run("COPY=new")
		thaw()
		// A VMM that has died counts as a machine until its host has reaped it.
		Eventually(t, "the old copy has ended", func() bool {
			return !slices.Contains(append(a.Machines(), b.Machines()...), vm)
		})
		kept := awaitKeptFiles(t, box)
		sh.Want("echo $COPY", "new")
		WantMachines(t, 1, a, b)
		p.NewBox(t, protocol.CreateRequest{Snapshot: kept}).Want(t, "cat state", "later")
	})

	t.Run("a host that thaws while it is being replaced kills its copy", func(t *testing.T) {
		seizing, proceed := make(chan struct{}), make(chan struct{})
		arrived, release := sync.OnceFunc(func() { close(seizing) }), sync.OnceFunc(func() { close(proceed) })
		defer release()
		p.Faults.OnWrite("/record", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			arrived()
			<-proceed
			server.ServeHTTP(w, r)
		})
		vm, thaw := freeze(t, p, id)
		ctx := Bounded(t)
		var asking sync.WaitGroup
		asking.Go(func() { _, _ = p.Client.Session(ctx, id) })
		select {
		case <-seizing:
		case <-ctx.Done():
			t.Fatal("no host tried to take the session")
		}
		thaw()
		Eventually(t, "the old host has its lease again", func() bool { return p.Holder(t, id) != "" })
		release()
		asking.Wait()
		Eventually(t, "the copy that can never be stored has ended", func() bool { return !Alive(vm) })
		if got := p.AwaitState(t, id, protocol.StateCrashed); got.Reason != protocol.ReasonHostLost {
			t.Errorf("the session crashed with %s", got.Reason)
		}
	})
}
