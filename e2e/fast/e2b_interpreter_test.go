package fast

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// interpreter calls one sandbox's code interpreter, with the headers that E2B's SDKs send to each route.
type interpreter struct {
	keyHolder
	sandbox sandboxReply
}

func newInterpreter(t *testing.T, k keyHolder) interpreter {
	return interpreter{k, k.create(t, `{"templateID": "base", "timeout": 3600}`)}
}

func (i interpreter) ask(t *testing.T, route, body string) APIReply {
	t.Helper()
	headers := []string{
		"E2b-Sandbox-Id", i.sandbox.SandboxID, "E2b-Sandbox-Port", "49999",
		"E2B-Traffic-Access-Token", i.sandbox.TrafficAccessToken,
	}
	if route == "POST /execute" {
		headers = append(headers, "X-Access-Token", i.sandbox.EnvdAccessToken)
	}
	return i.Ask(t, "", route, body, headers...)
}

type interpreterLine struct{ Type, Text, Name string }

// wantLines takes each line as its type, and its text or its error's name.
func (i interpreter) wantLines(t *testing.T, body string, want ...string) {
	t.Helper()
	var got []string
	for text := range strings.Lines(string(i.ask(t, "POST /execute", body).WantStatus(t, http.StatusOK).Body)) {
		var line interpreterLine
		Must(t, json.Unmarshal([]byte(text), &line))
		if !slices.Contains([]string{"keepalive", "number_of_executions", "end_of_execution"}, line.Type) {
			got = append(got, line.Type+" "+line.Text+line.Name)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%s gave %q, want %q", body, got, want)
	}
}

// beginEndless returns the answer to a cell of bash that runs until it is stopped.
func (i interpreter) beginEndless(t *testing.T) io.ReadCloser {
	t.Helper()
	const body = `{"language": "bash", "code": "echo begun; sleep 1000"}`
	request, err := http.NewRequestWithContext(Bounded(t), http.MethodPost, i.URL+"/execute", strings.NewReader(body))
	Must(t, err)
	request.Header.Set("X-Access-Token", i.sandbox.EnvdAccessToken)
	response, err := http.DefaultClient.Do(request)
	Must(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	lines := json.NewDecoder(response.Body)
	for line := (interpreterLine{}); line.Type != "stdout"; {
		Must(t, lines.Decode(&line))
	}
	return response.Body
}

func TestE2BInterpreter(t *testing.T) {
	t.Parallel()
	k := holderOfKey(t, newUp(t).Site)
	for name, test := range map[string]func(*testing.T, interpreter){
		"Cells": testInterpreterCells, "Contexts": testInterpreterContexts, "Tokens": testInterpreterTokens,
		"EarlyEnds": testInterpreterEarlyEnds,
	} {
		t.Run(name, func(t *testing.T) { test(t, newInterpreter(t, k)) })
	}
}

func testInterpreterCells(t *testing.T, i interpreter) {
	i.wantLines(t, `{"language": "js", "context_id": null, "env_vars": {"A": "b"},
		"code": "const n = 1; console.log(process.env.A); process.cwd()"}`, "stdout b\n", "result /home/user")
	i.wantLines(t, `{"context_id": "javascript", "code": "console.error(n); null.x"}`, "stderr 1\n", "error TypeError")
	for body, mentions := range map[string]string{
		`{"code": "1", "language": "r"}`: "does not run cells of", `{"language": "js"}`: "code",
		`{"code": "1", "language": "js", "context_id": "python"}`: "not both", `{"code": "1", "cwd": "/"}`: "cwd",
	} {
		wantRefusal(t, i.ask(t, "POST /execute", body), http.StatusBadRequest, mentions)
	}
}

func testInterpreterContexts(t *testing.T, i interpreter) {
	type listed struct{ ID, Language, Cwd string }
	made := replyAs[listed](t, i.ask(t, "POST /contexts", `{"language": "bash", "cwd": "/tmp"}`), http.StatusOK)
	want := []listed{
		{"python", "python", "/home/user"}, {"javascript", "javascript", "/home/user"}, {made.ID, "bash", "/tmp"},
	}
	if got := replyAs[[]listed](t, i.ask(t, "GET /contexts", ""), http.StatusOK); !slices.Equal(got, want) {
		t.Errorf("the contexts are %v", got)
	}
	count := `{"context_id": "` + made.ID + `", "code": "n=$((n + 1)); echo $n $PWD"}`
	i.wantLines(t, count, "stdout 1 /tmp\n")
	i.wantLines(t, count, "stdout 2 /tmp\n")
	for _, id := range []string{made.ID, "python"} {
		i.ask(t, "POST /contexts/"+id+"/restart", "").WantStatus(t, http.StatusNoContent)
	}
	i.wantLines(t, count, "stdout 1 /tmp\n")
	i.ask(t, "DELETE /contexts/"+made.ID, "").WantStatus(t, http.StatusNoContent)
	wantRefusal(t, i.ask(t, "POST /execute", count), http.StatusNotFound, made.ID)
	wantRefusal(t, i.ask(t, "DELETE /contexts/"+made.ID, ""), http.StatusNotFound, made.ID)
}

func testInterpreterTokens(t *testing.T, i interpreter) {
	other := newInterpreter(t, i.keyHolder)
	for _, token := range []string{"", other.sandbox.TrafficAccessToken} {
		stranger := i
		stranger.sandbox.TrafficAccessToken = token
		wantRefusal(t, stranger.ask(t, "GET /contexts", ""), http.StatusUnauthorized, "Token")
	}
	visitor := i
	visitor.sandbox.EnvdAccessToken = ""
	wantRefusal(t, visitor.ask(t, "POST /execute", `{"code": "1"}`), http.StatusUnauthorized, "X-Access-Token")
}

func testInterpreterEarlyEnds(t *testing.T, i interpreter) {
	const next = `{"language": "bash", "code": "echo $x"}`
	i.wantLines(t, `{"language": "bash", "code": "x=kept"}`)
	Must(t, i.beginEndless(t).Close())
	i.wantLines(t, next, "stdout kept\n")

	route := " /sandboxes/" + i.sandbox.SandboxID
	wantBrokenBy := func(call string) {
		t.Helper()
		answer := i.beginEndless(t)
		i.call(t, call, "").WantStatus(t, http.StatusNoContent)
		if rest, err := io.ReadAll(answer); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("after %s came %q and %v", call, rest, err)
		}
		wantRefusal(t, i.ask(t, "POST /execute", next), http.StatusBadGateway, "not found")
		wantRefusal(t, i.ask(t, "GET /contexts", ""), http.StatusBadGateway, "not found")
	}
	wantBrokenBy("POST" + route + "/pause")
	i.AwaitState(t, i.sandbox.session(), protocol.StatePaused)
	i.call(t, "POST"+route+"/connect", `{"timeout": 3600}`).WantStatus(t, http.StatusCreated)
	i.wantLines(t, next, "stdout kept\n")
	wantBrokenBy("DELETE" + route)
}
