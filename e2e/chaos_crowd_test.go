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
			ctx, cancel := context.WithTimeout(ctx, 3*patience)
			defer cancel()
			return do(ctx, i)
		})
	}
	must(t, group.Wait())
}

// rush posts one request count times at once, through the gateways in turn. Unlike the SDK, it never tries again.
func (c *chaosCluster) rush(t *testing.T, count int, path, body string) []apiReply {
	replies, transport := make([]apiReply, count), &http.Transport{DisableKeepAlives: true}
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
		request.Header.Set("Authorization", "Bearer "+c.admin)
		response, err := transport.RoundTrip(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		replies[i] = apiReply{to: "POST " + path, status: response.StatusCode, header: response.Header}
		replies[i].body, err = io.ReadAll(response.Body)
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
			lines = append(lines, fmt.Sprintf("%d %.60s", pid, chaosCommandLine(pid)))
		}
		t.Errorf("there are %d VMMs and %d machine folders, want %d: %q and %q", len(vmms), len(folders), count, lines, folders)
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
		chaosEach(t, len(ids), chaosFew, func(ctx context.Context, i int) error { return c.client.DeleteSession(ctx, ids[i]) })
		c.wantMachines(t, 0)
	})
	return made
}

func (c *chaosCluster) testNeighbours(t *testing.T) {
	c.runHosts(t, len(c.hosts), 0)
	c.deleteAfter(t)
	// All use the same paths and names, so whatever they shared would hold another's mark.
	const files = "/workspace/mark /tmp/mark /dev/shm/mark /var/tmp/mark"
	const plant = `for file in ` + files + `; do echo mark-file$((++n))-$N >> $file; done; exec -a mark-process-$N bash -c 'echo planted; read'`
	const search = `sudo sh -c "grep -saho 'mark-[a-z0-9]*-[0-9][0-9]*' ` + files + ` /proc/[0-9]*/cmdline /proc/[0-9]*/environ" | sort -u`
	ids, began := make([]string, c.size.neighbours), time.Now()
	chaosEach(t, len(ids), chaosFew, func(ctx context.Context, i int) error {
		env := map[string]string{"N": fmt.Sprint(i), "MARK": fmt.Sprint("mark-variable-", i)}
		session, err := c.client.CreateSession(ctx, protocol.CreateRequest{IdleTimeout: duration(0), Env: env})
		if err != nil {
			return err
		}
		ids[i] = session.ID
		if _, err = c.client.StartProcess(ctx, ids[i], protocol.ProcessRequest{ID: "mark", Command: plant, Stdin: true, Background: true}); err != nil {
			return err
		}
		output, err := c.client.Output(ctx, ids[i], "mark", client.OutputOptions{Follow: true})
		if err != nil {
			return err
		}
		defer output.Close()
		_, err = io.ReadFull(output, make([]byte, len("planted")))
		return err
	})
	t.Logf("%d sessions were running their commands after %s", len(ids), time.Since(began).Round(time.Millisecond))

	look := func(ctx context.Context, i int) error {
		result, err := c.client.Run(ctx, ids[i], protocol.ProcessRequest{Command: search}, client.WaitOptions{})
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
	chaosEach(t, len(ids), chaosFew, func(ctx context.Context, i int) error { return failure(c.client.PauseSession(ctx, ids[i])) })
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
		if reply.status == http.StatusCreated {
			must(t, json.Unmarshal(reply.body, &session))
			created = append(created, session.ID)
		} else if reply.wantProblem(t, protocol.ErrNoCapacity); reply.header.Get("Retry-After") == "" {
			t.Errorf("a refusal has no Retry-After: %v", reply.header)
		}
	}
	t.Logf("%d were created and %d refused", len(created), c.size.creates-len(created))
	slices.Sort(created)
	if stored := slices.Sorted(slices.Values(made())); len(created) != capacity || !slices.Equal(created, stored) {
		t.Errorf("with room for %d, %d sessions were answered and %d stored:\n%v\n%v", capacity, len(created), len(stored), created, stored)
	}
	c.wantMachines(t, capacity)
}

func (c *chaosCluster) testRushOfWakes(t *testing.T) {
	c.runHosts(t, len(c.hosts), 0)
	id := c.create(t, protocol.CreateRequest{})
	c.pause(t, id)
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
		must(t, json.Unmarshal(reply.wantStatus(t, http.StatusOK).body, &session))
		if session.State != protocol.StateRunning || session.Host != written[0].Record.Host || session.Generation != 1 {
			t.Fatalf("a wake on host %s answered %s", written[0].Record.Host, reply.body)
		}
	}
	c.wantMachines(t, 1)
}

// testDeadHost watches only the bucket, since a request for a session would itself reveal the death.
func (c *chaosCluster) testDeadHost(t *testing.T) {
	c.runHosts(t, 1, c.size.deathLease)
	alone, watched := c.create(t, protocol.CreateRequest{}), c.create(t, protocol.CreateRequest{})
	restoring := c.newBox(t, protocol.CreateRequest{OnCrash: protocol.OnCrashRestore})
	restoring.want(t, "echo stored > state", "")
	c.pause(t, restoring.id)
	restoring.want(t, "echo later > state", "")
	socket, err := c.client.Connect(bounded(t), watched)
	must(t, err)
	defer socket.Close()
	c.runHosts(t, len(c.hosts), c.size.deathLease)

	dead, killed := c.hosts[0], time.Now()
	c.killHost(dead)
	since := func(at time.Time) time.Duration { return at.Sub(killed).Round(100 * time.Millisecond) }
	var status client.Status
	eventually(t, "the attached client is told", func() bool {
		status, _ = socket.Status()
		return status.Connection == client.Closed
	})
	told := time.Now()
	wantCode(t, status.Err, protocol.ErrSessionCrashed, string(protocol.ReasonHostLost))
	awaitRecord := func(id string, state protocol.State, reason protocol.Reason) (found chaos.Event) {
		eventually(t, fmt.Sprintf("a record of %s says %s (%s)", id, state, reason), func() bool {
			return slices.ContainsFunc(c.history.records(id), func(e chaos.Event) bool {
				found = e
				return e.Record.State == state && e.Record.Reason == reason
			})
		})
		return found
	}
	crashed := awaitRecord(alone, protocol.StateCrashed, protocol.ReasonHostLost)
	restored := awaitRecord(restoring.id, protocol.StateRunning, protocol.ReasonRestored)
	t.Logf("after the kill, a client was told in %s, a session that nobody asked for was crashed in %s, and one ran again in %s",
		since(told), since(crashed.At), since(restored.At))
	if restored.Record.Host == dead.name || restored.Record.Generation != 2 {
		t.Errorf("the restored record is %+v", restored.Record)
	}
	restoring.want(t, "cat state", "stored")
	if got := c.session(t, alone); got.State != protocol.StateCrashed {
		t.Errorf("a session that asked for no restore is %s", got.State)
	}
	c.startHost(t, dead)
	c.wantMachines(t, 1)
}
