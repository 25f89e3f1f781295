package fast

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestEverySDKPassesTheScenario(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	const python, script = "../../.tools/python/bin/python", "../../protocol/python/tests/scenario.py"
	for name, command := range map[string][]string{
		"Go": nil, "TypeScript": {"node", "../../web/e2e/scenario.js"}, "Python": {
			python, script, "sync",
		}, "PythonAsync": {python, script, "async"},
	} {
		t.Run(name, func(t *testing.T) {
			url, cutURL := Cuttable(t, u.URL)
			var got string
			if command == nil {
				got = goScenario(t, url, u.Admin, cutURL)
			} else {
				got = RunWithSDK(t, []string{"BERTH_URL=" + url, "BERTH_TOKEN=" + u.Admin, "CUT_URL=" + cutURL},
					command[0], command[1:]...)
			}
			if got != ScenarioTranscript {
				t.Errorf("it printed:\n%swant:\n%s", got, ScenarioTranscript)
			}
		})
	}
}

func goScenario(t *testing.T, url, token, cutURL string) string {
	var out strings.Builder
	c, err := client.New(url, token)
	Must(t, err)
	read := func(id, path string) string {
		file, err := c.ReadFile(Bounded(t), id, path)
		return ReadWhole(t, file, err)
	}
	session, err := c.CreateSession(Bounded(t), protocol.CreateRequest{Metadata: map[string]string{"sdk": "go"}})
	Must(t, err)
	result, err := c.Run(Bounded(t), session.ID, protocol.ProcessRequest{Command: "echo out; echo err >&2; exit 3"},
		client.WaitOptions{})
	Must(t, err)
	fmt.Fprintln(&out, "result", *result.ExitCode, strings.TrimSpace(result.Stdout), strings.TrimSpace(result.Stderr))
	Must(t, Failure(c.WriteFile(Bounded(t), session.ID, "f", strings.NewReader("héllo"))))
	fmt.Fprintln(&out, "file", read(session.ID, "f"))

	cat, err := Connect(t, c, session.ID).Start(Bounded(t), protocol.ProcessRequest{Command: "cat", Stdin: true},
		client.AttachOptions{})
	Must(t, err)
	var sent, echoed []byte
	next := func() client.Event {
		event, err := cat.Next(Bounded(t))
		Must(t, err)
		echoed = append(echoed, event.Data...)
		return event
	}
	for round, before := range []func() error{
		func() error { return nil },
		func() error { return Failure(http.Head(cutURL)) },
		func() error { return Failure(c.PauseSession(Bounded(t), session.ID)) },
	} {
		Must(t, before())
		for n := range 100 {
			line := fmt.Appendln(nil, 100*round+n+1)
			Must(t, Failure(cat.Write(line)))
			sent = append(sent, line...)
		}
		for len(echoed) < len(sent) {
			next()
		}
	}
	Must(t, cat.CloseInput())
	last := next()
	for last.Kind != client.EventExit {
		last = next()
	}
	if bytes.Equal(sent, echoed) && *last.Process.ExitCode == 0 {
		fmt.Fprintln(&out, "stream 1..300 once")
	}

	fmt.Fprintln(&out, "error", string(protocol.AsProblem(Failure(c.ReadFile(Bounded(t), session.ID, "missing"))).Code))
	fork, err := c.Fork(Bounded(t), session.ID, protocol.ForkRequest{})
	Must(t, err)
	fmt.Fprintln(&out, "fork", read(fork.ID, "f"))
	Must(t, c.DeleteSession(Bounded(t), fork.ID))
	Must(t, c.DeleteSession(Bounded(t), session.ID))
	session, err = c.Session(Bounded(t), session.ID)
	Must(t, err)
	fmt.Fprintln(&out, "state", session.State)
	return out.String()
}

func TestTheShellCompletesSessionIDs(t *testing.T) {
	t.Parallel()
	b := newUp(t).NewBox(t, protocol.CreateRequest{})
	if got := b.CLI(t, "__complete", "snapshot", "create", b.ID[:8]); !strings.HasPrefix(got, b.ID+"\trunning") {
		t.Errorf("the completions are %q", got)
	}
}
