package e2e

import (
	"crypto/rand"
	"net/http"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// outage is a cluster of one vmhost, whose bucket can fail and whose guests can reach the outside's servers.
type outage struct {
	*Site
	cluster *Cluster
	bucket  *FaultyBucket
	outside *outside
	data    string // the vmhost's
	host    *Daemon
}

func newOutage(t *testing.T, settings ...string) *outage {
	c := newCluster(t)
	o := &outage{cluster: c, bucket: c.FaultyBucket(t), outside: startOutsideServers(t), data: c.DataDir(t)}
	o.Site, _ = c.Gateway(t)
	o.startHost(t, settings...)
	return o
}

func (o *outage) startHost(t *testing.T, settings ...string) {
	usual := []string{"--data", o.data, "--config", o.outside.settings, "BERTH_LOG_LEVEL=debug"}
	o.host = o.cluster.VMHost(t, "a", append(usual, settings...)...)
}

// run heals the bucket after the test, and before its sessions are deleted.
func (o *outage) run(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		defer o.bucket.Heal()
		test(t)
	})
}

// logged counts the lines of the host's log that have the message, about the session.
func (o *outage) logged(message, id string) int {
	return len(regexp.MustCompile(message+`.* session=`+id).FindAllString(o.host.Log.String(), -1))
}

// volumeName is one that no other test has used in the bucket that they share.
func volumeName() string { return "v-" + strings.ToLower(rand.Text()) }

func TestFaultsOfTheBucketLeaveGuestsRunning(t *testing.T) {
	OnBothRuntimes(t, func(t *testing.T) {
		o := newOutage(t, "BERTH_SAVE_WITHIN=2s", "BERTH_LEASE="+FencingLease().String())
		o.run(t, "a stalled checkpoint freezes nothing, and shows", o.testStalledCheckpoint)
		o.run(t, "a retry keeps what it has uploaded", o.testRetry)
		o.run(t, "an ephemeral session with a volume idles, and is used again", o.testEphemeral)
		o.run(t, "a PATCH that seems to fail is enforced as it is shown", o.testDoubtfulPatch)
		o.run(t, "the fence does not wait for a rollback", o.testFenceInRollback)
	})
}

func (o *outage) testStalledCheckpoint(t *testing.T) {
	b := o.NewBox(t, protocol.CreateRequest{})
	sh := o.OpenShell(t, b.ID, "main")
	var stalled atomic.Int32
	o.bucket.OnWrite(b.ID+"/machine/", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		stalled.Add(1)
		defer stalled.Add(-1)
		Stall(w, r, server)
	})
	sh.Run("echo first >file; sync")
	Eventually(t, "an upload stalls", func() bool { return stalled.Load() > 0 })
	freezes := o.logged("checkpoint taken", b.ID)

	// The guest goes on writing, and so has more for a checkpoint, in each moment of the stall.
	failing := o.AwaitSession(t, b.ID, "says that it is not being stored", func(s *protocol.Session) bool {
		sh.Want("echo more >>file; echo runs", "runs")
		time.Sleep(200 * time.Millisecond)
		return s.Reason == protocol.ReasonStoreFailed
	})
	if failing.State != protocol.StateRunning || failing.Detail == "" || failing.UnstoredSince.IsZero() {
		t.Errorf("the session shows %+v", failing)
	}
	Eventually(t, "the upload is tried again", func() bool { return stalled.Load() > 0 })
	sh.Want("head -1 file", "first")
	if now := o.logged("checkpoint taken", b.ID); now != freezes || now == 0 {
		t.Errorf("the guest was frozen %d times before the stall, and %d times by its end", freezes, now)
	}
	sh.WantSameSocket()
}

func (o *outage) testRetry(t *testing.T) {
	const noise, firstTry = 20 << 20, 8 << 20
	b := o.NewBox(t, NoCheckpoints())
	content := make([]byte, noise)
	Must(t, Failure(rand.Read(content)))
	Must(t, b.Put(t, "noise", string(content)))

	var failing atomic.Bool
	var mu sync.Mutex
	var uploaded int64
	failing.Store(true)
	o.bucket.OnWrite(b.ID+"/machine/", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		mu.Lock() // so that the packs that get through are whole before one fails
		defer mu.Unlock()
		if failing.Load() && uploaded >= firstTry {
			FailMidUpload(w, r, server)
			return
		}
		server.ServeHTTP(w, r)
		uploaded += r.ContentLength
	})
	began := time.Now()
	update(t, b, protocol.UpdateRequest{CheckpointInterval: Duration(time.Second)})
	o.AwaitReason(t, b.ID, protocol.ReasonStoreFailed)
	failing.Store(false)
	o.AwaitSession(t, b.ID, "is stored, and says no more of the failure", func(s *protocol.Session) bool {
		return s.StoredAt.After(began) && s.Reason != protocol.ReasonStoreFailed
	})

	usage, err := o.Client.Usage(Bounded(t), b.ID)
	Must(t, err)

	mu.Lock()
	defer mu.Unlock()
	if usage.StoredBytes < noise || uploaded >= usage.StoredBytes+firstTry/2 {
		t.Errorf("%d bytes were uploaded to store %d", uploaded, usage.StoredBytes)
	}
}

func (o *outage) testEphemeral(t *testing.T) {
	volume := volumeName()
	o.CLI(t, "volume", "create", volume, "--size", "16M")
	mount := protocol.Mount{Name: volume, Path: "/data"}
	b := o.NewBox(t, protocol.CreateRequest{Ephemeral: true, Volumes: []protocol.Mount{mount}})
	b.Want(t, "echo before >/data/file", "")

	var refused atomic.Bool
	o.bucket.OnWrite("/volumes/", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		refused.Store(true)
		FailMidUpload(w, r, server)
	})
	update(t, b, protocol.UpdateRequest{IdleTimeout: Duration(time.Second)})
	Eventually(t, "its volume cannot be stored", refused.Load)
	// This holds it awake until it is given input.
	job := b.Begin(t, Job{Command: "echo after >>/data/file; echo written; read -r", Stdin: true})
	b.AwaitOutput(t, job, "written")
	o.AwaitState(t, b.ID, protocol.StateRunning)

	o.bucket.Heal()
	Must(t, Failure(o.Client.KillProcess(Bounded(t), b.ID, job)))
	Eventually(t, "it has ended, and let go of its volume", func() bool {
		got, err := o.Client.Volume(Bounded(t), volume)
		return err == nil && got.HeldBy == ""
	})
	o.NewBox(t, mountingVolumes(mount)).Want(t, "cat /data/file", "before\nafter")
}

func (o *outage) testDoubtfulPatch(t *testing.T) {
	request := o.outside.reachingOutside()
	request.CheckpointInterval = Duration(0)
	b := o.NewBox(t, request)
	wantEnforced := func(shown *protocol.Session) {
		t.Helper()
		for _, name := range []string{"web.berth.test", "other.berth.test"} {
			want := "refused"
			if slices.Contains(shown.Network.Allow, name) {
				want = "welcome"
			}
			b.Want(t, "head -1 </dev/tcp/"+name+"/$GREETER || echo refused", want)
		}
	}

	// The write gets through, and from then on nothing tells the host so.
	o.bucket.OnEvery(LoseAnswer)
	o.Ask(t, o.Admin, "PATCH /v1/sessions/"+b.ID, `{"network": {"allow": ["other.berth.test"]}}`).
		WantProblem(t, protocol.ErrStorageUnavailable)
	o.bucket.Heal()
	wantEnforced(o.Session(t, b.ID))
	// The next write is the first to meet what the bucket has.
	wantEnforced(update(t, b, protocol.UpdateRequest{JobTimeout: Duration(time.Hour)}))
	wantEnforced(o.Pause(t, b.ID))
}

func (o *outage) testFenceInRollback(t *testing.T) {
	request := o.outside.reachingOutside()
	request.CheckpointInterval = Duration(0)
	b := o.NewBox(t, request)
	snapshot := o.CLI(t, "snapshot", "create", b.ID, "before-"+b.ID)
	b.Begin(t, Job{
		Command:    "exec 3<>/dev/tcp/web.berth.test/$GREETER; while sleep 0.05; do echo tick >&3; done",
		Background: true,
	})
	ticks := func() int { return strings.Count(o.outside.heard.String(), "tick") }
	Eventually(t, "the guest is heard", func() bool { return ticks() > 0 })

	var reading, answered atomic.Bool
	healed := make(chan struct{})
	o.bucket.OnEvery(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.Contains(r.URL.Path, snapshot) {
			reading.Store(true)
		}
		select {
		case <-healed:
			server.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	})
	var rollback errgroup.Group
	ctx := Bounded(t)
	rollback.Go(func() error {
		defer answered.Store(true)
		return Failure(o.Client.Rollback(ctx, b.ID, snapshot))
	})
	Eventually(t, "the rollback waits for the bucket", reading.Load)
	o.cluster.Redis.Stop()
	restore := sync.OnceFunc(func() {
		o.cluster.Redis.Start()
		close(healed)
		_ = rollback.Wait() // either answer is right for one that lost its lease
	})
	defer restore()

	Eventually(t, "the guest is heard no more", func() bool {
		before := ticks()
		time.Sleep(time.Second)
		return ticks() == before
	})
	if answered.Load() {
		t.Error("the guest ran until the rollback had ended")
	}
	restore()
	b.Want(t, "echo runs again", "runs again")
}

func TestAHostThatStopsKeepsItsSessions(t *testing.T) {
	OnBothRuntimes(t, func(t *testing.T) {
		o := newOutage(t, "BERTH_DRAIN_TIMEOUT=1s", "BERTH_LEASE="+FencingLease().String())
		l := newLedger(t, o.Site, volumeName())
		o.Pause(t, l.ID)
		l.save(t)
		o.bucket.OnEvery(FailMidUpload)
		o.host.AskToStop()
		select {
		case <-o.host.Ended:
		case <-time.After(Patience):
			t.Fatal("the host did not stop")
		}
		o.bucket.Heal()
		o.startHost(t)

		t.Run("files wait on its disk while the bucket is out", func(t *testing.T) {
			l.resumeAfterCrash(t, protocol.ReasonHostLost)
		})
		remove(t, l.Box)
		o.run(t, "a drain stores a bounded number at once, with progress", o.testDrain)
	})
}

func (o *outage) testDrain(t *testing.T) {
	bound := max(2, runtime.NumCPU())
	var boxes []Box
	for range bound + 2 {
		boxes = append(boxes, o.LastingBox(t, NoCheckpoints()))
	}

	// A session is being stored from its first upload until its record is written.
	var mu sync.Mutex
	storing, most := map[string]bool{}, 0
	object := regexp.MustCompile(`/sessions/([^/]+)/(machine/|record)`)
	o.bucket.OnWrite("/sessions/", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if match := object.FindStringSubmatch(r.URL.Path); match != nil {
			mu.Lock()
			storing[match[1]] = true
			if match[2] == "record" {
				delete(storing, match[1])
			}
			most = max(most, len(storing))
			mu.Unlock()
		}
		time.Sleep(300 * time.Millisecond) // a slow bucket, so that all who may overlap do
		server.ServeHTTP(w, r)
	})
	operator := o.ClientFor(t, o.Token(t, "--scope", "operator"))
	host, err := operator.DrainHost(Bounded(t), "a")
	Must(t, err)
	Must(t, Failure(operator.WaitDrained(Bounded(t), host)))

	for _, b := range boxes {
		if o.logged("session paused", b.ID) != 1 {
			t.Errorf("%s was not stored", b.ID)
		}
	}
	if !regexp.MustCompile(`storing sessions.* left=\d`).MatchString(o.host.Log.String()) {
		t.Error("the log shows no progress")
	}
	mu.Lock()
	if most < 2 || most > bound {
		t.Errorf("of %d sessions, %d were stored at once, want from 2 to %d", len(boxes), most, bound)
	}
	mu.Unlock()

	o.bucket.Heal()
	o.cluster.VMHost(t, "b")
	for _, b := range boxes {
		b.Want(t, "echo moved", "moved")
		remove(t, b)
	}
}
