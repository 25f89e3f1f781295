package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/e2e/chaos"
	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// chaosFew keeps the VMs of a crowd from starving the bucket's server, which shares their CPU.
const chaosFew = 4

// chaosEach does something count times, and up to atOnce of them together. Each gets a crowd's patience.
func chaosEach(t *testing.T, count, atOnce int, do func(ctx context.Context, i int) error) {
	t.Helper()
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(atOnce)
	for i := range count {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, 3*Patience)
			defer cancel()
			return do(ctx, i)
		})
	}
	Must(t, group.Wait())
}

// rush posts one request count times at once, through the gateways in turn. Unlike the SDK, it never tries again.
func (c *chaosCluster) rush(t *testing.T, count int, path, body string) []APIReply {
	replies, transport := make([]APIReply, count), &http.Transport{DisableKeepAlives: true}
	began := time.Now()
	var ready sync.WaitGroup
	ready.Add(count)
	chaosEach(t, count, count, func(ctx context.Context, i int) error {
		ready.Done()
		ready.Wait()
		url := "http://" + *c.gateways[i%len(c.gateways)].address.Load() + path
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
		if err != nil {
			return err
		}
		request.Header.Set("Authorization", "Bearer "+c.Admin)
		response, err := transport.RoundTrip(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		replies[i] = APIReply{To: "POST " + path, Status: response.StatusCode, Header: response.Header}
		replies[i].Body, err = io.ReadAll(response.Body)
		return err
	})
	t.Logf("%d requests were answered in %s", count, time.Since(began).Round(time.Millisecond))
	return replies
}

func (c *chaosCluster) wantMachines(t *testing.T, count int) {
	t.Helper()
	if vmms, folders := c.vmms(), c.machineFolders(); len(vmms) != count || len(folders) != count {
		var lines []string
		for _, pid := range vmms {
			lines = append(lines, fmt.Sprintf("%d %.60s", pid, commandLineOf(pid)))
		}
		t.Errorf("there are %d VMMs and %d machine folders, want %d: %q and %q", len(vmms), len(folders), count, lines,
			folders)
	}
}

// deleteAfter deletes, when the test ends, every session whose record is written from now on.
func (c *chaosCluster) deleteAfter(t *testing.T) (made func() []string) {
	began := len(c.history.since(0))
	made = func() (ids []string) {
		for _, e := range c.history.since(began) {
			if e.Record.Revision == 1 {
				ids = append(ids, e.Session)
			}
		}
		return ids
	}
	t.Cleanup(func() {
		ids := made()
		chaosEach(t, len(ids), chaosFew, func(ctx context.Context, i int) error {
			return c.Client.DeleteSession(ctx, ids[i])
		})
		c.wantMachines(t, 0)
	})
	return made
}

func (c *chaosCluster) testNeighbours(t *testing.T) {
	c.runHosts(t, len(c.hosts), 0)
	c.deleteAfter(t)
	// All use the same paths and names, so whatever they shared would hold another's mark.
	const files = "/workspace/mark /tmp/mark /dev/shm/mark /var/tmp/mark"
	const plant = `for file in ` + files +
		`; do echo mark-file$((++n))-$N >> $file; done; exec -a mark-process-$N bash -c 'echo planted; read'`
	const search = `sudo sh -c "grep -saho 'mark-[a-z0-9]*-[0-9][0-9]*' ` + files +
		` /proc/[0-9]*/cmdline /proc/[0-9]*/environ" | sort -u`
	ids, began := make([]string, c.size.neighbours), time.Now()
	chaosEach(t, len(ids), chaosFew, func(ctx context.Context, i int) error {
		env := map[string]string{"N": fmt.Sprint(i), "MARK": fmt.Sprint("mark-variable-", i)}
		session, err := c.Client.CreateSession(ctx, protocol.CreateRequest{IdleTimeout: Duration(0), Env: env})
		if err != nil {
			return err
		}
		ids[i] = session.ID
		_, err = c.Client.StartProcess(ctx, ids[i],
			protocol.ProcessRequest{ID: "mark", Command: plant, Stdin: true, Background: true})
		if err != nil {
			return err
		}
		output, err := c.Client.Output(ctx, ids[i], "mark", client.OutputOptions{Follow: true})
		if err != nil {
			return err
		}
		defer output.Close()
		_, err = io.ReadFull(output, make([]byte, len("planted")))
		return err
	})
	t.Logf("%d sessions were running their commands after %s", len(ids), time.Since(began).Round(time.Millisecond))

	look := func(ctx context.Context, i int) error {
		result, err := c.Client.Run(ctx, ids[i], protocol.ProcessRequest{Command: search}, client.WaitOptions{})
		if err != nil {
			return err
		}
		var own []string
		for _, kind := range strings.Fields("file1 file2 file3 file4 process variable") {
			own = append(own, fmt.Sprintf("mark-%s-%d", kind, i))
		}
		if !slices.Equal(strings.Fields(result.Stdout), own) {
			return fmt.Errorf("session %d sees %q, want %q; stderr %q", i, result.Stdout, own, result.Stderr)
		}
		return nil
	}
	chaosEach(t, len(ids), chaosFew, look)
	c.wantMachines(t, len(ids))

	// Nor do they get mixed up in the bucket, or in a host's cache.
	chaosEach(t, len(ids), chaosFew, func(ctx context.Context, i int) error {
		return Failure(c.Client.PauseSession(ctx, ids[i]))
	})
	c.wantMachines(t, 0)
	chaosEach(t, len(ids), chaosFew, look)
	c.wantMachines(t, len(ids))
}

func (c *chaosCluster) testRushOfCreates(t *testing.T) {
	c.runHosts(t, len(c.hosts), 0)
	made, capacity := c.deleteAfter(t), c.size.slots*len(c.hosts)
	var created []string
	for _, reply := range c.rush(t, c.size.creates, "/v1/sessions", `{"idle_timeout": 0}`) {
		var session protocol.Session
		if reply.Status == http.StatusCreated {
			Must(t, json.Unmarshal(reply.Body, &session))
			created = append(created, session.ID)
		} else if reply.WantProblem(t, protocol.ErrNoCapacity); reply.Header.Get("Retry-After") == "" {
			t.Errorf("a refusal has no Retry-After: %v", reply.Header)
		}
	}
	t.Logf("%d were created and %d refused", len(created), c.size.creates-len(created))
	slices.Sort(created)
	if stored := slices.Sorted(slices.Values(made())); len(created) != capacity || !slices.Equal(created, stored) {
		t.Errorf("with room for %d, %d sessions were answered and %d stored:\n%v\n%v",
			capacity, len(created), len(stored), created, stored)
	}
	c.wantMachines(t, capacity)
}

func (c *chaosCluster) testRushOfWakes(t *testing.T) {
	c.runHosts(t, len(c.hosts), 0)
	id := c.Create(t, protocol.CreateRequest{})
	c.Pause(t, id)
	before := len(c.history.records(id))

	// A second machine that lived only for a moment counts too.
	folders := map[string]bool{}
	stop := chaosBackground(t, func(ctx context.Context) {
		for more := true; more; {
			more = chaosNap(ctx, 5*time.Millisecond)
			for _, folder := range c.machineFolders() {
				folders[folder] = true
			}
		}
	})
	replies := c.rush(t, c.size.wakes, "/v1/sessions/"+id+"/resume", "")
	stop()
	written := c.history.records(id)[before:]
	if len(folders) != 1 || len(written) != 1 {
		t.Fatalf("the wakes made the machines %v and the records %+v, want one of each", folders, written)
	}
	for _, reply := range replies {
		var session protocol.Session
		Must(t, json.Unmarshal(reply.WantStatus(t, http.StatusOK).Body, &session))
		if session.State != protocol.StateRunning || session.Host != written[0].Record.Host || session.Generation != 1 {
			t.Fatalf("a wake on host %s answered %s", written[0].Record.Host, reply.Body)
		}
	}
	c.wantMachines(t, 1)
}

// testDeadHost watches only the bucket, since a request for a session would itself reveal the death.
func (c *chaosCluster) testDeadHost(t *testing.T) {
	c.runHosts(t, 1, c.size.deathLease)
	alone, watched := c.Create(t, protocol.CreateRequest{}), c.Create(t, protocol.CreateRequest{})
	restoring := c.NewBox(t, protocol.CreateRequest{OnCrash: protocol.OnCrashRestore, CheckpointInterval: Duration(0)})
	restoring.Want(t, "echo stored > state", "")
	c.Pause(t, restoring.ID)
	restoring.Want(t, "echo later > state; sync", "")
	socket, err := c.Client.Connect(Bounded(t), watched)
	Must(t, err)
	defer socket.Close()
	c.runHosts(t, len(c.hosts), c.size.deathLease)

	dead, killed := c.hosts[0], time.Now()
	c.killHost(dead)
	since := func(at time.Time) time.Duration { return at.Sub(killed).Round(100 * time.Millisecond) }
	var status client.Status
	Eventually(t, "the attached client is told", func() bool {
		status, _ = socket.Status()
		return status.Connection == client.Closed
	})
	told := time.Now()
	WantCode(t, status.Err, protocol.ErrSessionCrashed, string(protocol.ReasonHostLost))
	awaitRecord := func(id string, state protocol.State, reason protocol.Reason) (found chaos.Event) {
		Eventually(t, fmt.Sprintf("a record of %s says %s (%s)", id, state, reason), func() bool {
			return slices.ContainsFunc(c.history.records(id), func(e chaos.Event) bool {
				found = e
				return e.Record.State == state && e.Record.Reason == reason
			})
		})
		return found
	}
	crashed := awaitRecord(alone, protocol.StateCrashed, protocol.ReasonHostLost)
	restored := awaitRecord(restoring.ID, protocol.StateRunning, protocol.ReasonRestored)
	t.Logf(
		"after the kill, a client was told in %s, a session that nobody asked for was crashed in %s, "+
			"and one ran again in %s",
		since(told), since(crashed.At), since(restored.At))
	if restored.Record.Host == dead.name || restored.Record.Generation != 2 {
		t.Errorf("the restored record is %+v", restored.Record)
	}
	restoring.Want(t, "cat state", "stored")
	if got := c.Session(t, alone); got.State != protocol.StateCrashed {
		t.Errorf("a session that asked for no restore is %s", got.State)
	}

	c.startHost(t, dead)
	Eventually(t, "the dead host's folders are stored and gone", func() bool { return dead.machineFolders() == nil })
	c.wantMachines(t, 1)
	var kept string
	Eventually(t, "the session that moved on names a kept snapshot", func() bool {
		kept = c.Session(t, restoring.ID).KeptSnapshot
		return kept != ""
	})
	c.NewBox(t, protocol.CreateRequest{Snapshot: kept}).Want(t, "cat state", "later")
}
