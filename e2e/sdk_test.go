package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// Every SDK goes through one scenario, with a cut socket and a pause in the middle, and prints this.
const scenarioTranscript = `result 3 out err
file héllo
stream 1..300 once
error file_not_found
fork héllo
state terminated
`

// cuttable relays TCP to a gateway. A GET of cutURL cuts every connection, and fails unless there was one.
func cuttable(t *testing.T, gateway string) (url, cutURL string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var open sync.Map
	cut := func() (some bool) {
		open.Range(func(conn, _ any) bool {
			some = true
			_ = conn.(net.Conn).Close()
			return true
		})
		return some
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer near.Close()
				far, err := net.Dial("tcp", strings.TrimPrefix(gateway, "http://"))
				if err != nil {
					return
				}
				open.Store(near, true)
				defer open.Delete(near)
				go func() {
					_, _ = io.Copy(far, near)
					_ = far.Close()
				}()
				_, _ = io.Copy(near, far)
			}()
		}
	}()
	var cuts sync.Once
	didCut := make(chan struct{})
	knife := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if cut() {
			cuts.Do(func() { close(didCut) })
		}
	}))
	t.Cleanup(func() {
		knife.Close()
		_ = listener.Close()
		cut()
		select {
		case <-didCut:
		default:
			t.Error("the scenario never had a connection cut")
		}
	})
	return "http://" + listener.Addr().String(), knife.URL
}

// runWithSDK returns what a program prints that is given the gateway and a token.
func runWithSDK(t *testing.T, env []string, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 4*patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, servers.Require(t, program), args...)
	var stderr bytes.Buffer
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s%s", program, args, err, output, &stderr)
	}
	return string(output)
}

func TestEverySDKPassesTheScenario(t *testing.T) {
	u := sharedUp(t)
	const python, script = "../.tools/python/bin/python", "../protocol/python/tests/scenario.py"
	for name, command := range map[string][]string{
		"Go": nil, "TypeScript": {"node", "../web/e2e/scenario.js"}, "Python": {python, script, "sync"}, "PythonAsync": {python, script, "async"},
	} {
		t.Run(name, func(t *testing.T) {
			url, cutURL := cuttable(t, u.url)
			var got string
			if command == nil {
				got = goScenario(t, url, u.admin, cutURL)
			} else {
				got = runWithSDK(t, []string{"BERTH_URL=" + url, "BERTH_TOKEN=" + u.admin, "CUT_URL=" + cutURL}, command[0], command[1:]...)
			}
			if got != scenarioTranscript {
				t.Errorf("it printed:\n%swant:\n%s", got, scenarioTranscript)
			}
		})
	}
}

func goScenario(t *testing.T, url, token, cutURL string) string {
	var out strings.Builder
	c, err := client.New(url, token)
	must(t, err)
	read := func(id, path string) string {
		file, err := c.ReadFile(bounded(t), id, path)
		return readWhole(t, file, err)
	}
	session, err := c.CreateSession(bounded(t), protocol.CreateRequest{Metadata: map[string]string{"sdk": "go"}})
	must(t, err)
	result, err := c.Run(bounded(t), session.ID, protocol.ProcessRequest{Command: "echo out; echo err >&2; exit 3"}, client.WaitOptions{})
	must(t, err)
	fmt.Fprintln(&out, "result", *result.ExitCode, strings.TrimSpace(result.Stdout), strings.TrimSpace(result.Stderr))
	must(t, failure(c.WriteFile(bounded(t), session.ID, "f", strings.NewReader("héllo"))))
	fmt.Fprintln(&out, "file", read(session.ID, "f"))

	cat, err := connect(t, c, session.ID).Start(bounded(t), protocol.ProcessRequest{Command: "cat", Stdin: true}, client.AttachOptions{})
	must(t, err)
	var sent, echoed []byte
	next := func() client.Event {
		event, err := cat.Next(bounded(t))
		must(t, err)
		echoed = append(echoed, event.Data...)
		return event
	}
	for round, before := range []func() error{
		func() error { return nil },
		func() error { return failure(http.Head(cutURL)) },
		func() error { return failure(c.PauseSession(bounded(t), session.ID)) },
	} {
		must(t, before())
		for n := range 100 {
			line := fmt.Appendln(nil, 100*round+n+1)
			must(t, failure(cat.Write(line)))
			sent = append(sent, line...)
		}
		for len(echoed) < len(sent) {
			next()
		}
	}
	must(t, cat.CloseInput())
	last := next()
	for last.Kind != client.EventExit {
		last = next()
	}
	if bytes.Equal(sent, echoed) && *last.Process.ExitCode == 0 {
		fmt.Fprintln(&out, "stream 1..300 once")
	}

	fmt.Fprintln(&out, "error", string(protocol.AsProblem(failure(c.ReadFile(bounded(t), session.ID, "missing"))).Code))
	fork, err := c.Fork(bounded(t), session.ID, protocol.ForkRequest{})
	must(t, err)
	fmt.Fprintln(&out, "fork", read(fork.ID, "f"))
	must(t, c.DeleteSession(bounded(t), fork.ID))
	must(t, c.DeleteSession(bounded(t), session.ID))
	session, err = c.Session(bounded(t), session.ID)
	must(t, err)
	fmt.Fprintln(&out, "state", session.State)
	return out.String()
}

func TestExamplesOfTheSDKs(t *testing.T) {
	u := sharedUp(t)
	env := []string{"BERTH_URL=" + u.url, "BERTH_TOKEN=" + u.admin}
	t.Run("AgentLoop", func(t *testing.T) {
		got := runWithSDK(t, env, "go", "run", "../protocol/client/examples/agentloop")
		if strings.Count(got, "(asleep)") != 3 || !strings.HasSuffix(got, "hello from app\n") {
			t.Errorf("it printed:\n%s", got)
		}
	})
	t.Run("CSVAnalysis", func(t *testing.T) {
		table := t.TempDir() + "/sales.csv"
		must(t, os.WriteFile(table, []byte("\uFEFFregion,amount\r\nnorth,10\r\nsouth,32\r\n"), 0o600))
		got := runWithSDK(t, env, "../.tools/python/bin/python", "../protocol/python/examples/analyse_csv.py", table)
		if !strings.Contains(got, "amount: count 2, mean 21, min 10, max 32") {
			t.Errorf("it printed:\n%s", got)
		}
	})
}

func TestTheShellCompletesSessionIDs(t *testing.T) {
	b := sharedUp(t).newBox(t, protocol.CreateRequest{})
	if got := b.cli(t, "__complete", "snapshot", "create", b.id[:8]); !strings.HasPrefix(got, b.id+"\trunning") {
		t.Errorf("the completions are %q", got)
	}
}
