package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
)

type interceptor = func(w http.ResponseWriter, r *http.Request, server http.Handler)

// faultyBucket stands between a cluster's later vmhosts and their bucket.
type faultyBucket struct{ fault atomic.Pointer[interceptor] }

func (c *cluster) faultyBucket(t testing.TB) *faultyBucket {
	b := &faultyBucket{}
	c.bucket = servers.Proxy(t, c.bucket, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if fault := b.fault.Load(); fault != nil {
			(*fault)(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	})
	return b
}

// onWrite hands the fault each write of a key that contains part, until heal.
func (b *faultyBucket) onWrite(part string, fault interceptor) {
	b.fault.Store(new(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, part) {
			fault(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	}))
}

func (b *faultyBucket) heal() { b.fault.Store(nil) }

func failMidUpload(w http.ResponseWriter, r *http.Request, _ http.Handler) {
	_, _ = io.CopyN(io.Discard, r.Body, r.ContentLength/2)
	w.WriteHeader(http.StatusInternalServerError)
}

func TestFaultsOfTheBucket(t *testing.T) {
	c := newCluster(t)
	bucket := c.faultyBucket(t)
	s, _ := c.gateway(t)
	host := c.vmhost(t, "a")
	id := s.create(t, protocol.CreateRequest{})
	t.Cleanup(bucket.heal)
	sh, path := s.openShell(t, id, "main"), "/v1/sessions/"+id
	var steps string
	step := func(name string) {
		t.Helper()
		steps += name
		sh.want("STEPS+="+name+"; printf "+name+" >> steps; echo $STEPS $(cat steps)", steps+" "+steps)
	}
	failedPause := func(state protocol.State) {
		t.Helper()
		s.ask(t, s.admin, "POST "+path+"/pause", "").wantProblem(t, protocol.ErrStorageUnavailable)
		if got := s.session(t, id); got.State != state && got.State != protocol.StatePausing {
			t.Fatalf("with the bucket failing, the session is %s (%s)", got.State, got.Reason)
		}
	}
	step("a")

	// An upload hangs: a keystroke calls the pause off.
	vm := onlyMachine(t, host)
	var hanging atomic.Bool
	bucket.onWrite("/machine/", func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body)
		hanging.Store(true)
		<-r.Context().Done()
	})
	s.ask(t, s.admin, "PATCH "+path, `{"idle_timeout": 1}`).wantStatus(t, http.StatusOK)
	eventually(t, "an upload hangs", hanging.Load)
	sh.awaitState(protocol.StatePausing)
	step("x")
	var patching sync.WaitGroup
	patching.Go(func() {
		_, _ = s.client.UpdateSession(bounded(t), id, protocol.UpdateRequest{IdleTimeout: duration(0)})
	})
	eventually(t, "the session has no idle timeout", func() bool {
		sh.run("true")
		return s.session(t, id).IdleTimeout == 0
	})
	patching.Wait()

	// Packs fail: the same machine carries on, and is paused once it can be.
	bucket.onWrite("/machine/", failMidUpload)
	failedPause(protocol.StateRunning)
	step("b")
	if got := s.session(t, id); got.Reason != protocol.ReasonPauseFailed || !alive(vm) {
		t.Fatalf("the session is %s (%s), and its VM is alive: %t", got.State, got.Reason, alive(vm))
	}
	failedPause(protocol.StateRunning)
	bucket.heal()
	s.awaitState(t, id, protocol.StatePaused)
	step("c")

	// Only the record fails: what is typed meanwhile waits for it.
	bucket.onWrite("/record", failMidUpload)
	failedPause(protocol.StatePausing)
	sh.send("STEPS+=d; printf d >> steps\r")
	steps += "d"
	failures := func() int { return strings.Count(host.log.String(), "cannot write the session's record") }
	before := failures()
	eventually(t, "the record has been tried twice more", func() bool { return failures() >= before+2 })
	bucket.heal()
	step("e")

	// The record is written, but no answer says so: in a pause, and then in a wake.
	unanswered := func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		server.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(http.StatusInternalServerError)
	}
	for _, verb := range []string{"/pause", "/resume"} {
		bucket.onWrite("/record", unanswered)
		if reply := s.ask(t, s.admin, "POST "+path+verb, ""); reply.status != http.StatusOK {
			reply.wantProblem(t, protocol.ErrStorageUnavailable)
		}
		bucket.heal()
		s.pause(t, id)
	}
	step("f")
	if got := s.session(t, id); got.Generation != 1 {
		t.Errorf("the session is in generation %d", got.Generation)
	}
	sh.wantSameSocket()

	// A host that is told to stop keeps trying until the session is stored.
	bucket.onWrite("/machine/", failMidUpload)
	must(t, host.cmd.Process.Signal(os.Interrupt))
	host.await(t, `(?s)stopping: .*cannot pause the session`)
	bucket.heal()
	host.await(t, `session paused.* reason=shutdown`)
	c.vmhost(t, "b")
	step("g")
	s.cli(t, "rm", id)
}

// storedFiles returns the objects of a session of berth up that match the pattern.
func (u *up) storedFiles(t testing.TB, id, pattern string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(u.data, "bucket/tenants/default/sessions", id, pattern))
	must(t, err)
	return files
}

func (u *up) storedBytes(t testing.TB, id string) (total int64) {
	for _, file := range u.storedFiles(t, id, "machine/*/*") {
		if info, err := os.Stat(file); err == nil {
			total += info.Size()
		}
	}
	return total
}

func TestFaultsInASnapshot(t *testing.T) {
	u := sharedUp(t)
	id := u.create(t, protocol.CreateRequest{})
	sh, resume := u.openShell(t, id, "main"), "POST /v1/sessions/"+id+"/resume"
	const noise = 16 << 20
	sum := sh.run("KEPT=yes; head -c 16M /dev/urandom > noise; cksum noise")
	u.pause(t, id)
	whole := u.storedFiles(t, id, "*/*/*")

	pack := u.storedFiles(t, id, "machine/packs/*")[0]
	good, err := os.ReadFile(pack)
	must(t, err)
	flipped := slices.Clone(good)
	flipped[len(flipped)/2] ^= 1
	must(t, os.WriteFile(pack, flipped, 0o600))
	u.ask(t, u.admin, resume, "").wantProblem(t, protocol.ErrSnapshotDamaged, filepath.Base(pack), "integrity")
	if left := u.storedFiles(t, id, "*/*/*"); !slices.Equal(left, whole) {
		t.Fatalf("of %v, a refusal left %v", whole, left)
	}
	must(t, os.Remove(pack))
	u.ask(t, u.admin, resume, "").wantProblem(t, protocol.ErrSnapshotDamaged, filepath.Base(pack), "missing")
	if got := u.session(t, id); got.State != protocol.StatePaused {
		t.Fatalf("after a refusal the session is %s", got.State)
	}
	wantMachines(t, 0, u.daemon)
	must(t, os.WriteFile(pack, good, 0o600))
	sh.want("echo $KEPT; cksum noise", "yes\n"+sum)

	// A later pause adds only what has changed, and deletes what nothing uses.
	if added := u.pause(t, id).StoredBytes; added >= noise {
		t.Errorf("a pause after no writing added %d bytes", added)
	}
	undeleted := u.storedBytes(t, id)
	for range 3 {
		sum = sh.run("head -c 16M /dev/urandom | dd of=noise conv=notrunc,fsync bs=1M status=none; cksum noise")
		undeleted += u.pause(t, id).StoredBytes
	}
	eventually(t, "old packs and manifests are deleted", func() bool {
		// A pack that is partly in use stays.
		return len(u.storedFiles(t, id, "*/manifests/*")) == 2 && u.storedBytes(t, id) < undeleted-noise
	})
	sh.want("cksum noise", sum)
}
