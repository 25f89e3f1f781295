package fast

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

func TestLeasesKeepOneMachine(t *testing.T) {
	t.Parallel()
	p := NewFencedPair(t, newCluster(t))
	a, b := p.Hosts["a"], p.Hosts["b"]

	t.Run("hosts share the work, and refuse more than they have room for", func(t *testing.T) {
		first, second := p.Create(t, protocol.CreateRequest{}), p.Create(t, protocol.CreateRequest{})
		p.Ask(t, p.Admin, "POST /v1/sessions", "").WantProblem(t, protocol.ErrNoCapacity, "1024 MiB")
		p.Ask(t, p.Admin, "POST /v1/sessions", `{"limits": {"memory_mib": 2000}}`).
			WantProblem(t, protocol.ErrNoCapacity)
		if strings.Contains(a.Log.String()+b.Log.String(), "memory_mib=2000") {
			t.Error("a full host booted a template for a session that it refused")
		}
		p.Pause(t, first)
		p.Create(t, protocol.CreateRequest{})
		resume := "POST /v1/sessions/" + first + "/resume"
		p.Ask(t, p.Admin, resume, "").WantProblem(t, protocol.ErrNoCapacity)

		// Its last host is full, so each of these asks that one and then the other.
		p.CLI(t, "rm", second)
		p.AtOnce(t, 16, resume, nil)
		WantMachines(t, 2, a, b)
	})

	t.Run("simultaneous creates and wakes make one machine", func(t *testing.T) {
		paths := p.AtOnce(t, 8, "POST /v1/sessions", http.Header{"Idempotency-Key": {time.Now().String()}})
		defer p.Ask(t, p.Admin, "DELETE "+paths[0], "")
		if len(paths) != 1 {
			t.Fatalf("one key made %v", paths)
		}
		WantMachines(t, 1, a, b)
		p.AtOnce(t, 1, "POST "+paths[0]+"/pause", nil)
		p.AtOnce(t, 8, "POST "+paths[0]+"/resume", nil)
		WantMachines(t, 1, a, b)
	})

	id := p.StoreThenChange(t)

	t.Run("Redis forgets or restarts", func(t *testing.T) {
		sh, host := p.OpenShell(t, id, "main"), p.Hosts[p.Session(t, id).Host]
		vm := OnlyMachine(t, host)
		for _, harm := range []func(){p.Redis.Flush, p.Redis.Flush, func() {
			p.Redis.Stop()
			sh.Want(fmt.Sprintf("sleep %.1f; echo $STATE", 1.2*FencingLease().Seconds()), "later")
			p.Redis.Start()
		}} {
			harm()
			Eventually(t, "the host has its lease again", func() bool {
				if got, err := p.Client.Session(Bounded(t), id); err == nil && got.State != protocol.StateRunning {
					t.Fatalf("the session is %s (%s)", got.State, got.Detail)
				}
				return p.Holder(t, id) != ""
			})
			sh.Want("echo $STATE", "later")
		}
		sh.WantSameSocket()
		if OnlyMachine(t, host) != vm {
			t.Error("the machine was replaced")
		}
	})

	t.Run("a host cut off from Redis and the bucket freezes its machine until it is back", func(t *testing.T) {
		sh, host := p.OpenShell(t, id, "main"), p.Hosts[p.Session(t, id).Host]
		sh.Want("echo $STATE", "later")
		lapses := func() int { return strings.Count(host.Log.String(), "freezing the machine") }
		before := lapses()
		p.Faults.OnEvery(FailMidUpload)
		p.Redis.Stop()
		Eventually(t, "the machine is frozen", func() bool { return lapses() > before })
		p.Faults.Heal()
		sh.Want("echo $STATE", "later")
		p.Redis.Start()
		Eventually(t, "the host has its lease again", func() bool { return p.Holder(t, id) != "" })
	})
}
