package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/berth-sh/berth/protocol"
)

// commandPeer is a gateway's end of a socket on which one command has started.
type commandPeer struct {
	send     func(...protocol.Frame)
	await    func(protocol.FrameType) *protocol.Frame
	requests chan string // the last word of each HTTP request's path, with its query and body
}

func serveCommand(t *testing.T, script func(commandPeer, *protocol.ProcessRequest)) {
	requests := make(chan string, 16)
	serveLocally(t, func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/socket") {
			body, _ := io.ReadAll(r.Body)
			requests <- strings.TrimSpace(r.RequestURI[strings.LastIndex(r.RequestURI, "/")+1:] + " " + string(body))
			fmt.Fprint(w, `{"status":"exited","stdout":"stored"}`)
			return
		}
		conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{protocol.Subprotocol}})
		if err != nil {
			return
		}
		defer func() { _ = conn.CloseNow() }()
		p := commandPeer{requests: requests}
		p.send = func(frames ...protocol.Frame) {
			for _, f := range frames {
				f.Channel = 1
				message, isBinary, _ := f.Encode()
				kind := websocket.MessageText
				if isBinary {
					kind = websocket.MessageBinary
				}
				_ = conn.Write(r.Context(), kind, message)
			}
		}
		p.await = func(wanted protocol.FrameType) *protocol.Frame {
			for {
				kind, message, err := conn.Read(r.Context())
				if err != nil {
					panic(http.ErrAbortHandler)
				}
				f, err := protocol.DecodeFrame(message, kind == websocket.MessageBinary)
				if err == nil && f.Type == wanted {
					return f
				}
			}
		}
		running := &protocol.Session{ID: "s_1", State: protocol.StateRunning}
		p.send(protocol.Frame{Type: protocol.FrameHello, Session: running})
		script(p, p.await(protocol.FrameStart).Request)
		p.await("the client's close")
	})
}

var commandStarted = protocol.Frame{
	Type: protocol.FrameAttached, Process: &protocol.Process{ID: "p", Status: protocol.StatusRunning},
}

func commandEnded(status protocol.Status, code *int) protocol.Frame {
	return protocol.Frame{Type: protocol.FrameExit, Process: &protocol.Process{ID: "p", Status: status, ExitCode: code}}
}

func runBerthWithInput(t *testing.T, input string, args ...string) (code int, stdout, stderr string) {
	var out, errOut strings.Builder
	root := Root("test")
	root.SetArgs(args)
	root.SetIn(strings.NewReader(input))
	root.SetOut(&out)
	root.SetErr(&errOut)
	return Execute(t.Context(), root), out.String(), errOut.String()
}

func TestExecPassesArgumentsInputAndOutputUntouched(t *testing.T) {
	argv := []string{"printf", " %s\r\n", "", "--json", "--", "\uFEFF"}
	serveCommand(t, func(p commandPeer, request *protocol.ProcessRequest) {
		if !reflect.DeepEqual(request.Argv, argv) || !request.Stdin || request.Env["A"] != " b " {
			t.Errorf("the request is %+v", request)
		}
		p.send(commandStarted)
		input := p.await(protocol.FrameInput).Data
		p.await(protocol.FrameCloseInput)
		p.send(protocol.Frame{Type: protocol.FrameStdout, Data: input},
			protocol.Frame{Type: protocol.FrameStderr, Data: []byte("\x1b\xfe")},
			commandEnded(protocol.StatusExited, new(143)))
	})
	args := append([]string{"exec", " s_1\r", "--env", "A= b ", "--"}, argv...)
	code, stdout, stderr := runBerthWithInput(t, "\xff\x00ok", args...)
	if code != 143 || stdout != "\xff\x00ok" || stderr != "\x1b\xfe" {
		t.Fatalf("exit %d, %q, %q", code, stdout, stderr)
	}
}

func TestExecWithAnIDSendsInputThatCanBeRepeatedAndPrintsJSON(t *testing.T) {
	serveCommand(t, func(p commandPeer, _ *protocol.ProcessRequest) {
		p.send(commandStarted)
		got := <-p.requests + "|" + <-p.requests
		if got != "stdin?offset=0&writer=exec abc|stdin?close=true&offset=3&writer=exec" {
			t.Errorf("the input came as %q", got)
		}
		p.send(protocol.Frame{Type: protocol.FrameStdout, Data: []byte("live")})
		p.send(commandEnded(protocol.StatusTimedOut, nil))
	})
	code, stdout, stderr := runBerthWithInput(t, "abc", "exec", "s_1", "--id", "p", "--json", "-c", "--", "cat")
	var result protocol.Result
	if err := json.Unmarshal([]byte(stdout), &result); err != nil || code != exitTimedOut || result.Stdout != "stored" {
		t.Fatalf("exit %d, %q, %q", code, stdout, stderr)
	}
}

func TestExecResumesAfterAHostStopsThenInterruptsThenKills(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a process cannot interrupt itself on Windows")
	}
	self, err := os.FindProcess(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	serveCommand(t, func(p commandPeer, _ *protocol.ProcessRequest) {
		paused := &protocol.Session{State: protocol.StatePaused, Reason: protocol.ReasonShutdown}
		p.send(commandStarted, protocol.Frame{Type: protocol.FrameSession, Session: paused})
		steps := <-p.requests
		_ = self.Signal(os.Interrupt)
		steps += " " + p.await(protocol.FrameSignal).Signal
		_ = self.Signal(os.Interrupt)
		steps += " " + <-p.requests
		if steps != "resume INT kill" {
			t.Errorf("the steps were %q", steps)
		}
		p.send(commandEnded(protocol.StatusKilled, nil))
	})
	code, _, stderr := runBerth(t, "exec", "s_1", "--stdin=false", "--", "sleep", "9")
	if code != 137 || stderr != "berth: command p was killed\n" {
		t.Fatalf("exit %d, %q", code, stderr)
	}
}

func TestExecOfAMissingProgramExitsWith127(t *testing.T) {
	serveCommand(t, func(p commandPeer, _ *protocol.ProcessRequest) {
		missing := protocol.ErrProgramNotFound.Errorf("no nope")
		p.send(protocol.Frame{Type: protocol.FrameError, Closed: true, Problem: missing})
	})
	code, _, stderr := runBerth(t, "exec", "s_1", "--", "nope")
	if code != 127 || stderr != "berth: no nope (program_not_found)\n" {
		t.Fatalf("exit %d, %q", code, stderr)
	}
}

func TestOnlyAPlainExitEndsWithoutWords(t *testing.T) {
	for _, c := range []struct {
		process protocol.Process
		code    int
		words   string
	}{
		{protocol.Process{Status: protocol.StatusExited, ExitCode: new(143)}, 143, ""},
		{protocol.Process{Status: protocol.StatusSignaled, Signal: "TERM"}, 143, "was ended by signal TERM"},
		{protocol.Process{Status: protocol.StatusTimedOut, Signal: "KILL"}, 124, "timed out"},
		{protocol.Process{Status: protocol.StatusOutOfMemory, ExitCode: new(0)}, 137, "ran out of memory"},
		{protocol.Process{Status: protocol.StatusLost}, 1, "was lost with its machine"},
		{protocol.Process{Status: "newer"}, 1, "ended: newer"},
	} {
		if code, words := ending(c.process); code != c.code || words != c.words {
			t.Errorf("%s: %d, %q", c.process.Status, code, words)
		}
	}
}

func TestMistakesInCommandsAndCopiesExitWith2(t *testing.T) {
	emptyDataDir(t)
	for _, line := range []string{
		"exec", "exec s_1", "exec -- ls -l", "exec s_1 ls -- x", "exec s_1 -c -- echo hi", "exec s_1 -- echo \xff",
		"logs s_1", "logs s_1 p --stream both", "kill s_1 p --signal NOPE", "cp a b", "cp s_1:a s_2:b", `cp C:\a b`,
		"create --cpu-seconds -1", "create --writable out",
	} {
		code, _, stderr := runBerth(t, strings.Fields(line)...)
		if code != exitUsage || strings.Count(stderr, "\n") != 1 {
			t.Errorf("%s: exit %d, %q", line, code, stderr)
		}
	}
}

func TestLogsKeepsStreamsApartAndReportsAGap(t *testing.T) {
	serveLocally(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Query().Get("stream") {
		case "stdout":
			w.Header().Set(protocol.OffsetHeader, "7")
			fmt.Fprint(w, "out\xff")
		case "stderr":
			fmt.Fprint(w, "err")
		default:
			fmt.Fprint(w, `{"status":"exited"}`)
		}
	})
	code, stdout, stderr := runBerth(t, "logs", "s_1", "p", "-f")
	if code != 0 || stdout != "out\xff" || stderr != "berth: 7 bytes of stdout are no longer retained\nerr" {
		t.Errorf("both: exit %d, %q, %q", code, stdout, stderr)
	}
	code, stdout, stderr = runBerth(t, "logs", "s_1", "p", "--stream", "stderr")
	if code != 0 || stdout != "err" || stderr != "" {
		t.Errorf("one: exit %d, %q, %q", code, stdout, stderr)
	}
}

func TestCreateTellsNoPathsFromAllPaths(t *testing.T) {
	bodies := make(chan string, 1)
	serveLocally(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		bodies <- string(body)
		fmt.Fprint(w, "{}")
	})
	for line, want := range map[string]string{
		"create":                 `{}`,
		"create --writable none": `{"files":{"writable":[]}}`,
		"create --ttl 60 --no-sudo --processes 9 --exportable /a,b": `{"limits":{"processes":9},"ttl":"1m0s",` +
			`"sudo":false,"files":{"exportable":["/a,b"]}}`,
	} {
		if code, _, stderr := runBerth(t, strings.Fields(line)...); code != 0 {
			t.Fatalf("%s: %s", line, stderr)
		}
		if got := <-bodies; got != want {
			t.Errorf("%s sent %s", line, got)
		}
	}
}
