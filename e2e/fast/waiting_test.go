package fast

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestAttachmentsPastASocketsChannelsWaitInEverySDK(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	b := u.NewBox(t, protocol.CreateRequest{})
	b.Begin(t, Job{ID: "main", Command: "sleep 1000"})
	env := []string{"BERTH_URL=" + u.URL, "BERTH_TOKEN=" + u.Admin, "SESSION=" + b.ID}
	for _, command := range sdkScripts("channels") {
		if got := RunWithSDK(t, env, command[0], command[1:]...); got != "attached 300\n" {
			t.Errorf("%s printed %q", command[0], got)
		}
	}

	socket := Connect(t, u.Client, b.ID)
	attached := make(chan *client.Attachment, 300)
	var attaching errgroup.Group
	for range cap(attached) {
		attaching.Go(func() error {
			a, err := socket.Attach(Bounded(t), "main", client.AttachOptions{})
			attached <- a
			return err
		})
	}
	var first []*client.Attachment
	for range protocol.MaxChannels {
		first = append(first, <-attached)
	}
	for _, a := range first {
		if a != nil {
			a.Detach()
		}
	}
	Must(t, attaching.Wait())
}

// sdkScripts returns the commands that run one part of the Python and TypeScript programs for these tests.
func sdkScripts(part string) [][]string {
	return [][]string{
		{"../../.tools/python/bin/python", "../../protocol/python/tests/waiting.py", part},
		{"node", "../../web/e2e/waiting.js", part},
	}
}

func TestWatchOfEverySDKIsTiedToItsClientAndOutlastsAHangUp(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	b := u.NewBox(t, protocol.CreateRequest{})
	env := []string{"BERTH_URL=" + u.URL, "BERTH_TOKEN=" + u.Admin, "SESSION=" + b.ID}
	const want = "write seen\noverflow watched\nwrite seen\n"
	for _, command := range sdkScripts("watch") {
		if got := RunWithSDK(t, env, command[0], command[1:]...); got != want {
			t.Errorf("%s printed %q", command[0], got)
		}
	}

	socket := Connect(t, u.Client, b.ID)
	watcher, err := socket.Watch(Bounded(t), protocol.Watch{Path: "watched"})
	Must(t, err)
	processes, err := u.Client.Processes(Bounded(t), b.ID)
	Must(t, err)
	Must(t, u.Client.SignalProcess(Bounded(t), b.ID, processes[len(processes)-1].ID, "HUP"))
	if change, err := watcher.Next(Bounded(t)); err != nil || change.Op != "overflow" {
		t.Errorf("got %+v, %v", change, err)
	}
	Must(t, watcher.Close())

	// Only a piped process shows no output to others, and only that ends with its owner.
	processes, err = u.Client.Processes(Bounded(t), b.ID)
	Must(t, err)
	for _, p := range processes {
		if p.Watch != nil && b.Output(t, p.ID, client.OutputOptions{}) != "" {
			t.Errorf("watch %s has no owner", p.ID)
		}
	}
}

func TestBuildsPastAHostsPlacesWaitTheirTurn(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	bucket := c.FaultyBucket(t)
	s, _ := c.Gateway(t)
	c.VMHost(t, "only")
	// No build can end before one has said that it waits.
	waiting := make(chan struct{})
	proceed := sync.OnceFunc(func() { close(waiting) })
	defer proceed()
	bucket.OnWrite("templates/record", func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		<-waiting
		server.ServeHTTP(w, r)
	})
	storing := make(chan struct{}, 3)
	options := client.BuildOptions{Progress: func(e protocol.BuildEvent) {
		if strings.HasPrefix(e.Step, "storing") {
			storing <- struct{}{}
		} else if strings.HasPrefix(e.Step, "waiting") {
			proceed()
		}
	}}
	ended := make(chan error, cap(storing))
	for i := range cap(storing) {
		go func() {
			recipe := protocol.Recipe{Dockerfile: "FROM default"}
			ended <- Failure(s.Client.BuildTemplate(Bounded(t), fmt.Sprint("t", i), recipe, options))
		}()
		select {
		case <-storing:
		case err := <-ended:
			Must(t, err)
			ended <- nil
		}
	}
	for range cap(storing) {
		Must(t, <-ended)
	}
}

func TestWatchOutlastsACutAndAMove(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	s, _ := c.Gateway(t)
	c.VMHost(t, "first")
	b := s.LastingBox(t, protocol.CreateRequest{})
	url, cutURL := Cuttable(t, s.URL)
	cuttable, err := client.New(url, s.Admin)
	Must(t, err)
	Must(t, b.Put(t, "f", ""))
	watcher, err := Connect(t, cuttable, b.ID).Watch(Bounded(t), protocol.Watch{Path: "f"})
	Must(t, err)
	wantWrite := func(after string) {
		Must(t, b.Put(t, "f", "text"))
		if change, err := watcher.Next(Bounded(t)); err != nil || change.Op != "write" {
			t.Fatalf("after %s: got %+v, %v", after, change, err)
		}
	}
	cut, err := http.NewRequestWithContext(Bounded(t), http.MethodHead, cutURL, nil)
	Must(t, err)
	response, err := http.DefaultClient.Do(cut)
	Must(t, err)
	Must(t, response.Body.Close())
	wantWrite("a cut")

	c.VMHost(t, "second")
	Must(t, Failure(s.ClientFor(t, s.Token(t, "--scope", "operator")).DrainHost(Bounded(t), "first")))
	s.AwaitSession(t, b.ID, "has left its host", func(now *protocol.Session) bool { return now.Host != "first" })
	wantWrite("a move")
}

func TestNamedShellSaysThatARestartTookItsState(t *testing.T) {
	t.Parallel()
	b := newUp(t).NewBox(t, protocol.CreateRequest{})
	b.Prints(t, Job{Shell: "work", Command: "mkdir b; cd b"}, "")
	Must(t, Failure(b.Client.RestartSession(Bounded(t), b.ID)))
	result := b.Result(t, Job{Shell: "work", Command: "echo ran"})
	WantEnding(t, result, protocol.StatusExited, 1)
	if result.Stdout != "" || !strings.Contains(result.Stderr, "last machine") {
		t.Errorf("it printed %q and %q", result.Stdout, result.Stderr)
	}
	b.Prints(t, Job{Shell: "work", Command: "echo $PWD"}, "/workspace")
	b.Prints(t, Job{Shell: "new", Command: "echo $PWD"}, "/workspace")
}
