package fast

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

func TestFaultsOfTheBucket(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	bucket := c.FaultyBucket(t)
	s, _ := c.Gateway(t)
	host := c.VMHost(t, "a")
	id := s.Create(t, protocol.CreateRequest{})
	t.Cleanup(bucket.Heal)
	sh, path := s.OpenShell(t, id, "main"), "/v1/sessions/"+id
	var steps string
	step := func(name string) {
		t.Helper()
		steps += name
		sh.Want("STEPS+="+name+"; printf "+name+" >> steps; echo $STEPS $(cat steps)", steps+" "+steps)
	}
	failedPause := func(state protocol.State) {
		t.Helper()
		s.Ask(t, s.Admin, "POST "+path+"/pause", "").WantProblem(t, protocol.ErrStorageUnavailable)
		if got := s.Session(t, id); got.State != state && got.State != protocol.StatePausing {
			t.Fatalf("with the bucket failing, the session is %s (%s)", got.State, got.Reason)
		}
	}
	step("a")

	// An upload hangs: a keystroke calls the pause off.
	vm := OnlyMachine(t, host)
	var hanging atomic.Bool
	bucket.OnWrite("/machine/", func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body)
		hanging.Store(true)
		<-r.Context().Done()
	})
	s.Ask(t, s.Admin, "PATCH "+path, `{"idle_timeout": 1}`).WantStatus(t, http.StatusOK)
	Eventually(t, "an upload hangs", hanging.Load)
	sh.AwaitState(protocol.StatePausing)
	step("x")
	var patching sync.WaitGroup
	patching.Go(func() {
		_, _ = s.Client.UpdateSession(Bounded(t), id, protocol.UpdateRequest{IdleTimeout: Duration(0)})
	})
	Eventually(t, "the session has no idle timeout", func() bool {
		sh.Run("true")
		return s.Session(t, id).IdleTimeout == 0
	})
	patching.Wait()

	// Packs fail: the same machine carries on, and is paused once it can be.
	bucket.OnWrite("/machine/", FailMidUpload)
	failedPause(protocol.StateRunning)
	step("b")
	if got := s.Session(t, id); got.Reason != protocol.ReasonPauseFailed || !Alive(vm) {
		t.Fatalf("the session is %s (%s), and its VM is alive: %t", got.State, got.Reason, Alive(vm))
	}
	failedPause(protocol.StateRunning)
	bucket.Heal()
	s.AwaitState(t, id, protocol.StatePaused)
	step("c")

	// Only the record fails: what is typed meanwhile waits for it.
	bucket.OnWrite("/record", FailMidUpload)
	failedPause(protocol.StatePausing)
	sh.Send("STEPS+=d; printf d >> steps\r")
	steps += "d"
	failures := func() int { return strings.Count(host.Log.String(), "cannot write the session's record") }
	before := failures()
	Eventually(t, "the record has been tried twice more", func() bool { return failures() >= before+2 })
	bucket.Heal()
	step("e")

	// The record is written, but no answer says so: in a pause, and then in a wake.
	unanswered := func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		server.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(http.StatusInternalServerError)
	}
	for _, verb := range []string{"/pause", "/resume"} {
		bucket.OnWrite("/record", unanswered)
		if reply := s.Ask(t, s.Admin, "POST "+path+verb, ""); reply.Status != http.StatusOK {
			reply.WantProblem(t, protocol.ErrStorageUnavailable)
		}
		bucket.Heal()
		s.Pause(t, id)
	}
	step("f")
	if got := s.Session(t, id); got.Generation != 1 {
		t.Errorf("the session is in generation %d", got.Generation)
	}
	sh.WantSameSocket()

	// A host that is told to stop keeps trying until the session is stored.
	bucket.OnWrite("/machine/", FailMidUpload)
	host.AskToStop()
	host.Await(t, `(?s)stopping: .*cannot pause the session`)
	bucket.Heal()
	host.Await(t, `session paused.* reason=shutdown`)
	c.VMHost(t, "b")
	step("g")
	s.CLI(t, "rm", id)
}
