package fast

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// start returns the stream of a script, and its selector. more is further fields of the request.
func (d daemon) start(t *testing.T, script, more string, headers ...string) (connectStream, string) {
	t.Helper()
	request := fmt.Sprintf(`{"process": {"cmd": "/bin/bash", "args": ["-c", %q], "envs": {"A": "b"}}%s}`, script, more)
	stream := d.stream(t, "Process/Start", []string{request}, headers...)
	first := stream.next(t)
	if first.Event.Start == nil || first.Event.Start.PID == 0 {
		t.Fatalf("the first message is %+v", first)
	}
	return stream, fmt.Sprintf(`"process": {"pid": %d}`, first.Event.Start.PID)
}

func inputOf(kind, text string) string {
	return fmt.Sprintf(`"input": {%q: %q}`, kind, base64.StdEncoding.EncodeToString([]byte(text)))
}

func wantOutcome(t *testing.T, got, want streamOutcome) {
	t.Helper()
	if got != want {
		t.Errorf("the stream had %+.300v, want %+.300v", got, want)
	}
}

var exitedWell = processEnd{Exited: true, Status: "exit status 0"}

func TestE2BCommands(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	d := daemonOf(u.Site, holderOfKey(t, u.Site).create(t, ""))

	t.Run("StartsAtHomeAndEndsWithItsCode", func(t *testing.T) {
		stream, _ := d.start(t, "pwd; echo $A >&2; cat; exit 3", `, "stdin": false`)
		end := processEnd{ExitCode: 3, Exited: true, Status: "exit status 3", Error: "exit status 3"}
		wantOutcome(t, stream.rest(t), streamOutcome{stdout: "/home/user\n", stderr: "b\n", end: end})
	})
	t.Run("OutlivesItsStream", func(t *testing.T) {
		first, process := d.start(t, "echo before; cat", `, "tag": "mine"`)
		first.next(t)
		first.hangUp()
		if list := d.succeed(t, "Process/List", "{}"); !strings.Contains(list, `"args":["-c","echo before; cat"]}`) {
			t.Errorf("the list is %s, and must have the command without its variables", list)
		}
		second := d.stream(t, "Process/Connect", []string{`{"process": {"tag": "mine"}}`})
		second.next(t)
		d.succeed(t, "Process/SendInput", "{"+process+", "+inputOf("stdin", "1")+"}")
		d.fail(t, "Process/SendInput", "{"+process+", "+inputOf("pty", "x")+"}", "invalid_argument")
		large := strings.Repeat("3", protocol.MaxBodyBytes+1)
		d.stream(t, "Process/StreamInput", []string{
			`{"start": {` + process + `}}`, `{"data": {` + inputOf("stdin", "2") + `}}`, `{"keepalive": {}}`,
			`{"data": {` + inputOf("stdin", large) + `}}`,
		}).rest(t)
		d.succeed(t, "Process/CloseStdin", "{"+process+"}")
		wantOutcome(t, second.rest(t), streamOutcome{stdout: "12" + large, end: exitedWell})
		late := d.stream(t, "Process/Connect", []string{"{" + process + "}"})
		wantOutcome(t, late.rest(t), streamOutcome{end: exitedWell})
		d.fail(t, "Process/SendSignal", "{"+process+`, "signal": "SIGNAL_SIGKILL"}`, "not_found")
	})
	t.Run("Signals", func(t *testing.T) {
		for signal, status := range map[string]string{"KILL": "signal: killed", "TERM": "signal: terminated"} {
			stream, process := d.start(t, "exec sleep 1000", "")
			d.succeed(t, "Process/SendSignal", "{"+process+`, "signal": "SIGNAL_SIG`+signal+`"}`)
			wantOutcome(t, stream.rest(t), streamOutcome{end: processEnd{ExitCode: -1, Status: status, Error: status}})
		}
	})
	t.Run("Terminal", func(t *testing.T) {
		stream, process := d.start(t, "read; stty size", `, "pty": {"size": {"cols": 80, "rows": 24}}`)
		d.succeed(t, "Process/Update", "{"+process+`, "pty": {"size": {"cols": 99, "rows": 30}}}`)
		d.succeed(t, "Process/SendInput", "{"+process+", "+inputOf("pty", "\n")+"}")
		wantOutcome(t, stream.rest(t), streamOutcome{pty: "\r\n30 99\r\n", end: exitedWell})
	})
	t.Run("TimeoutIsItsLifetime", func(t *testing.T) {
		stream, _ := d.start(t, "sleep 1000", "", "Connect-Timeout-Ms", "2500", "Keepalive-Ping-Interval", "1")
		if message := stream.next(t); message.Event.Keepalive == nil && !message.last {
			t.Errorf("a quiet stream has %+v", message)
		} else if !message.last && stream.rest(t).failure.Code != "deadline_exceeded" {
			t.Error("the stream did not end at its timeout")
		}
		Eventually(t, "it has ended", func() bool { return d.succeed(t, "Process/List", "{}") == `{"processes":[]}` })
	})
	t.Run("Refusals", func(t *testing.T) {
		for request, code := range map[string]string{
			`{"process": {"cmd": "true", "cwd": "missing"}}`: "invalid_argument",
			`{"process": {"cmd": "no-such-program"}}`:        "invalid_argument",
			`{"process": {"cmd": "true"}, "newer": true}`:    "invalid_argument",
		} {
			if got := d.stream(t, "Process/Start", []string{request}).rest(t).failure; got.Code != code {
				t.Errorf("%s ended with %+v, want %s", request, got, code)
			}
		}
		stranger := "Basic " + base64.StdEncoding.EncodeToString([]byte("stranger:"))
		stream := d.stream(t, "Process/Start", []string{`{"process": {"cmd": "true"}}`}, "Authorization", stranger)
		if got := stream.rest(t).failure; got.Code != "unauthenticated" {
			t.Errorf("an unknown user's command ended with %+v", got)
		}
		d.fail(t, "Process/CloseStdin", `{}`, "not_found")
		binary := d.ask(t, "POST /process.Process/List", "", "Content-Type", "application/proto")
		wantRefusal(t, binary, http.StatusUnsupportedMediaType, "JSON")
	})
}

func TestE2BStreamOutlastsItsHostButNotItsSandbox(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	s, _ := c.Gateway(t)
	c.VMHost(t, "first")
	k := holderOfKey(t, s)
	sandbox := k.createWithoutSudo(t)
	d := daemonOf(s, sandbox)
	const lines = 400_000 // more than the window of an attachment
	stream, process := d.start(t, fmt.Sprintf("seq %d; read; seq %[1]d", lines), "")
	d.succeed(t, "Filesystem/MakeDir", `{"path": "w"}`)
	watcher := d.succeed(t, "Filesystem/CreateWatcher", `{"path": "w"}`)
	d.succeed(t, "Filesystem/MakeDir", `{"path": "w/before"}`)

	c.VMHost(t, "second")
	Must(t, Failure(s.ClientFor(t, s.Token(t, "--scope", "operator")).DrainHost(Bounded(t), "first")))
	s.AwaitSession(t, d.ID, "it has moved", func(session *protocol.Session) bool { return session.Host == "second" })
	other, _ := c.Gateway(t)
	elsewhere := daemonOf(other, sandbox)
	elsewhere.succeed(t, "Process/SendInput", "{"+process+", "+inputOf("stdin", "\n")+"}")
	var counted strings.Builder
	for i := range lines {
		fmt.Fprintln(&counted, i+1)
	}
	wantOutcome(t, stream.rest(t), streamOutcome{stdout: counted.String() + counted.String(), end: exitedWell})
	elsewhere.wantEvents(t, watcher, "CREATE before")

	route := " /sandboxes/" + sandbox.SandboxID
	for _, ending := range [][2]string{{"POST" + route + "/pause", "paused"}, {"DELETE" + route, "killed"}} {
		k.call(t, "POST"+route+"/connect", `{"timeout": 300}`)
		stream, _ := d.start(t, "sleep 1000", "")
		k.call(t, ending[0], "").WantStatus(t, http.StatusNoContent)
		got := stream.rest(t)
		explained := got.failure.Code == "unavailable" && strings.Contains(got.failure.Message, ending[1])
		if got.end != (processEnd{}) || !explained {
			t.Errorf("after %s the stream had %+v", ending[0], got)
		}
	}
}

func TestE2BConnectResumesASandboxThatResumesByItself(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	d := daemonOf(u.Site, holderOfKey(t, u.Site).create(t, `{"autoPause": true, "autoResume": {"enabled": true}}`))
	_, process := d.start(t, "sleep 1000", "")
	u.Pause(t, d.ID)
	d.stream(t, "Process/Connect", []string{"{" + process + "}"}).next(t)
	if state := u.Session(t, d.ID).State; state != protocol.StateRunning {
		t.Errorf("it is %s", state)
	}
}
