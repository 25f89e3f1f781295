package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestCommands(t *testing.T) {
	u := sharedUp(t)
	before := time.Now().Unix() // a guest's clock lags by as long as it took to set, which the create includes
	b := u.NewBox(t, protocol.CreateRequest{
		Env: map[string]string{"FROM": "session", "BOTH": "session"}, Limits: protocol.Limits{OutputBytes: 1 << 20},
	})
	t.Run("the first command has the host's date, however old the template", func(t *testing.T) {
		date, _ := strconv.ParseInt(strings.TrimSpace(b.Result(t, Job{Argv: []string{"date", "+%s"}}).Stdout), 10, 64)
		if after := time.Now().Unix(); date < before-2 || date > after+2 {
			t.Errorf("the guest said %d between %d and %d", date, before, after)
		}
	})
	t.Run("the template has its tools", func(t *testing.T) {
		b.Want(t,
			`for tool in git curl vim ps python3 pip node npm; do command -v $tool >/dev/null || echo no $tool; done
			echo 'int main() { return 7; }' > seven.c; make -s seven; ./seven; echo $?`, "7")
	})
	t.Run("orphans are reaped", func(t *testing.T) {
		b.Want(t, `orphan=$(sleep 0.2 >/dev/null & echo $!); while [ -e /proc/$orphan ]; do sleep 0.1; done`, "")
	})
	t.Run("streams are separate and byte-exact", func(t *testing.T) {
		result := b.Result(t, Job{Command: `printf '\377\000\376ok'; printf 'é\r\n' >&2`})
		if string(result.StdoutBase64) != "\xff\x00\xfeok" || result.Stderr != "é\r\n" || result.StderrBase64 != nil ||
			result.Truncated {
			t.Errorf("got %+v", result)
		}
		if raw := b.Output(t, result.ID, client.OutputOptions{Offset: 1}); raw != "\x00\xfeok" {
			t.Errorf("the raw output from offset 1 is %q", raw)
		}
	})
	t.Run("a result has times and usage", func(t *testing.T) {
		// gVisor counts CPU time in ticks of 10 ms, so this takes several.
		result := b.Result(t, Job{Command: "for ((i = 0; i < 100000; i++)); do :; done"})
		if result.EndedAt.Before(result.StartedAt) || result.CPUSeconds <= 0 || result.PeakMemoryBytes <= 0 {
			t.Errorf("no times or usage in %+v", result.Process)
		}
		b.Want(t, "true", "") // by which time the guest has forgotten the first
		b.Pause(t, b.ID)
		if usage, err := b.Client.Usage(Bounded(t), b.ID); err != nil || usage.CPUSeconds < result.CPUSeconds {
			t.Errorf("after a command of %g CPU seconds, the usage is %+v: %v", result.CPUSeconds, usage, err)
		}
	})
	t.Run("cwd, env, user and argv", func(t *testing.T) {
		b.Prints(t, Job{Command: `echo $PWD $FROM $BOTH $(whoami)`, Cwd: "/etc", User: "root",
			Env: map[string]string{"BOTH": "own"}}, "/etc session own root")
		b.Prints(t, Job{Argv: []string{"printf", "%s|", "a b", "$HOME", "", "*"}}, "a b|$HOME||*|")
	})
	t.Run("an id runs once", func(t *testing.T) {
		request := Job{ID: "once", Command: "echo x >> once; sleep 1; echo $$"}
		ctx, hangUp := context.WithCancel(Bounded(t))
		cut := make(chan error)
		go func() { cut <- Failure(b.Client.Run(ctx, b.ID, request, client.WaitOptions{})) }()
		Eventually(t, "it has started", func() bool {
			return Failure(b.Client.Process(Bounded(t), b.ID, "once")) == nil
		})
		hangUp()
		<-cut
		first := b.Result(t, request)
		WantEnding(t, first, protocol.StatusExited, 0)
		b.Pause(t, b.ID)
		b.Prints(t, request, strings.TrimSpace(first.Stdout))
		if state := b.Session(t, b.ID).State; state != protocol.StatePaused {
			t.Errorf("reading a stored result left the session %s", state)
		}
		b.Want(t, "cat once", "x")
	})
	t.Run("background children live on", func(t *testing.T) {
		b.Want(t, `(until [ -e go ]; do sleep 0.1; done; echo unheard; touch survived) & sleep 300 & echo started`,
			"started")
		b.Want(t, `touch go; until [ -e survived ]; do sleep 0.1; done; pkill -cfx 'sleep 300'`, "1")
	})
	t.Run("stdin", func(t *testing.T) {
		b.Want(t, "cat", "")
		sorting := b.Begin(t, Job{Argv: []string{"sort"}, Stdin: true})
		for range 2 {
			Must(t, b.Client.WriteStdin(Bounded(t), b.ID, sorting, []byte("c\nb\n"), client.StdinOptions{Writer: "w"}))
		}
		b.Pause(t, b.ID)
		Must(t, b.Client.WriteStdin(Bounded(t), b.ID, sorting, []byte("a\n"), client.StdinOptions{Close: true}))
		if got := b.Wait(t, sorting).Stdout; got != "a\nb\nc\n" {
			t.Errorf("sort printed %q", got)
		}
		deaf := b.Begin(t, Job{Command: "sleep 300", Background: true})
		WantCode(t, b.Client.WriteStdin(Bounded(t), b.ID, deaf, []byte("x"), client.StdinOptions{}),
			protocol.ErrInputClosed, "stdin")
		Must(t, b.Client.SignalProcess(Bounded(t), b.ID, deaf, "SIGINT"))
		if result := b.Wait(t, deaf); result.Status != protocol.StatusSignaled || result.Signal != "INT" {
			t.Errorf("got %+v", result.Process)
		}
	})
	t.Run("a code is not a signal", func(t *testing.T) {
		WantEnding(t, b.Result(t, Job{Command: "exit 143"}), protocol.StatusExited, 143)
		if result := b.Result(t, Job{Command: "kill -TERM $$"}); result.Status != protocol.StatusSignaled ||
			result.Signal != "TERM" || result.ExitCode != nil {
			t.Errorf("got %+v", result.Process)
		}
	})
	t.Run("what cannot start is named", func(t *testing.T) {
		refusal := func(request Job) error {
			return Failure(b.Client.Run(Bounded(t), b.ID, request, client.WaitOptions{}))
		}
		WantCode(t, refusal(Job{Command: "true", Cwd: "/no/folder"}), protocol.ErrCwdNotFound, "/no/folder")
		WantCode(t, refusal(Job{ID: "free", Argv: []string{"no-program"}}), protocol.ErrProgramNotFound, "no-program")
		WantCode(t, refusal(Job{Command: "true", User: "nemo"}), protocol.ErrUserNotFound, "nemo")
		WantCode(t, refusal(Job{Argv: []string{"/etc/passwd"}}), protocol.ErrStartFailed, "/etc/passwd")
		b.Prints(t, Job{ID: "free", Command: "echo again"}, "again")
	})
	t.Run("every way of starting finds the same", func(t *testing.T) {
		b.Want(t, `printf '#!/bin/sh\necho $(id -un) $HOME $PATH\n' | sudo install /dev/stdin /usr/local/bin/tool`, "")
		want := strings.TrimSpace(b.Result(t, Job{Argv: []string{"tool"}}).Stdout)
		if !strings.HasPrefix(want, "user /home/user /") {
			t.Fatalf("by argv: %q", want)
		}
		b.Want(t, "tool", want)
		b.Prints(t, Job{Command: "tool", Shell: "paths"}, want)
		b.OpenShell(t, b.ID, "paths").Want("tool", want)
	})
	t.Run("timeout and kill end the whole tree", func(t *testing.T) {
		const tree = `trap '' TERM; (setsid sleep 301 &); sudo sleep 301 & echo so far; sleep 301`
		killed := b.Begin(t, Job{Command: tree})
		b.AwaitOutput(t, killed, "so far")
		Must(t, Failure(b.Client.KillProcess(Bounded(t), b.ID, killed)))
		if result := b.Wait(t, killed); result.Status != protocol.StatusKilled || !result.Partial ||
			result.Stdout != "so far\n" {
			t.Errorf("got %+v", result)
		}
		// Nobody waits for this one.
		late := b.Begin(t, Job{Command: tree, Timeout: Duration(2 * time.Second)})
		Eventually(t, "it times out", func() bool {
			process, err := b.Client.Process(Bounded(t), b.ID, late)
			return err == nil && process.Status == protocol.StatusTimedOut && process.Partial
		})
		b.Want(t, `while pgrep -fx 'sleep 301' >/dev/null; do sleep 0.1; done`, "")
	})
	t.Run("long output keeps its head and tail", func(t *testing.T) {
		// It is longer than the log, too.
		result := b.Result(t, Job{Command: `echo first; yes €uro | head -n 600000; echo last`})
		head, tail, _ := strings.Cut(result.Stdout, "\n[... ")
		_, tail, _ = strings.Cut(tail, " bytes omitted ...]\n")
		if !result.Truncated || result.StdoutBase64 != nil || !strings.HasPrefix(head, "first\n€uro") ||
			!strings.HasSuffix(tail, "€uro\nlast\n") ||
			int64(len(head)+len(tail))+result.StdoutOmitted != 4200011 ||
			len(head)+len(tail) > protocol.DefaultResultBytes {
			t.Errorf("got %d bytes of head, %d of tail and %d omitted", len(head), len(tail), result.StdoutOmitted)
		}
		WantCode(t, Failure(b.Client.Output(Bounded(t), b.ID, result.ID, client.OutputOptions{})),
			protocol.ErrOutputTrimmed, "offset")
	})
	t.Run("output streams over HTTP and as events", func(t *testing.T) { streamsLive(t, b) })
	t.Run("named shells", func(t *testing.T) { namedShells(t, b) })
	t.Run("output outlives the session", func(t *testing.T) {
		running := b.Begin(t, Job{Command: "echo last words; sleep 300"})
		b.AwaitOutput(t, running, "last words")
		Must(t, b.Client.DeleteSession(Bounded(t), b.ID))
		if result := b.Wait(t, running); result.Status != protocol.StatusKilled || !result.Partial ||
			result.Stdout != "last words\n" {
			t.Errorf("got %+v", result)
		}
		WantCode(t, Failure(b.Client.StartProcess(Bounded(t), b.ID, Job{Command: "true"})), protocol.ErrSessionDeleted,
			"deleted")
	})
}

// nextEvent reads one server-sent event.
func nextEvent(t *testing.T, from *bufio.Reader, data any) (name, id string) {
	t.Helper()
	fields := map[string]string{}
	for {
		line, err := from.ReadString('\n')
		Must(t, err)
		if line == "\n" && fields["event"] != "" {
			Must(t, json.Unmarshal([]byte(fields["data"]), data))
			return fields["event"], fields["id"]
		}
		field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
		fields[field] = value
	}
}

func streamsLive(t *testing.T, b Box) {
	process := b.Begin(t, Job{
		Command: `printf 'one\n\342\202'; read; printf '\254\n'; read; printf '\377' >&2; exit 3`, Stdin: true,
	})
	proceed := func() { Must(t, b.Client.WriteStdin(Bounded(t), b.ID, process, []byte("\n"), client.StdinOptions{})) }
	raw, err := b.Client.Output(Bounded(t), b.ID, process, client.OutputOptions{Follow: true})
	Must(t, err)
	defer raw.Close()
	lines := bufio.NewReader(raw)
	if line, _ := lines.ReadString('\n'); line != "one\n" {
		t.Fatalf("while it runs, the output is %q", line)
	}
	events := bufio.NewReader(b.Open(t, http.MethodGet, "/processes/"+process+"/events", nil).Body)
	var event protocol.OutputEvent
	name, id := nextEvent(t, events, &event)
	if name != "stdout" || event.Text != "one\n" {
		t.Fatalf("got the event %s %+v", name, event)
	}
	b.Pause(t, b.ID)
	proceed()
	events = bufio.NewReader(b.Open(t, http.MethodGet, "/processes/"+process+"/events", nil, "Last-Event-ID", id).Body)
	if name, _ := nextEvent(t, events, &event); name != "stdout" || event.Text != "€\n" || event.Offset != 4 {
		t.Fatalf("after resuming, got the event %s %+v", name, event)
	}
	proceed()
	if name, _ := nextEvent(t, events, &event); name != "stderr" || string(event.Base64) != "\xff" {
		t.Fatalf("got the event %s %+v", name, event)
	}
	var exit protocol.Process
	if name, _ := nextEvent(t, events, &exit); name != "exit" || *exit.ExitCode != 3 {
		t.Fatalf("got the event %s %+v", name, exit)
	}
	var rest strings.Builder
	if _, err := lines.WriteTo(&rest); err != nil || rest.String() != "€\n" {
		t.Errorf("the rest of the output is %q, then %v", rest.String(), err)
	}
}

func namedShells(t *testing.T, b Box) {
	in := func(command string) Job { return Job{Shell: "dev", Command: command} }
	b.Prints(t, in(`python3 -m venv --without-pip venv && . venv/bin/activate; cd /tmp; umask 077; unset FROM
		plain=$'two\nlines'; declare -A map=([a b]=c); greet() { echo "hi $1"; }; alias hello='greet you'`), "")
	const kept = `echo $PWD $(umask) $plain ${map[a b]} ${FROM-unset} $(command -v python); hello`
	const asKept = "/tmp 0077 two lines c unset /workspace/venv/bin/python\nhi you"
	b.Prints(t, in(kept), asKept)
	b.Prints(t, Job{Shell: "other", Command: `echo $PWD ${plain-none}`}, "/workspace none")

	for command, code := range map[string]int{
		"set -eu; false": 1, "exit 5": 5, "exec true": 0, `echo "unclosed`: 2, "cat": 0, "cat <<END": 0,
		"exec >&- 2>&-; set -x": 0,
		"trap 'exit 9' EXIT":    9, "set -n": 0, "exec 253>&-": 0, "builtin() { exit 7; }; eval() { exit 7; }": 0,
	} {
		WantEnding(t, b.Result(t, in(command)), protocol.StatusExited, code)
		b.Prints(t, in("echo alive"), "alive")
	}
	b.Prints(t, in("exec() { exit 9; }; alias() { exit 9; }; source() { exit 9; }"), "")
	b.Prints(t, in("unset -f exec; mkdir /tmp/doomed; cd /tmp/doomed; BASHFUL=yes"), "")
	b.Want(t, "rmdir /tmp/doomed", "")
	if result := b.Result(t, in("echo ran")); result.Stdout != "" ||
		!strings.Contains(result.Stderr, "/tmp/doomed is gone") {
		t.Errorf("with its folder gone, the shell printed %q and %q", result.Stdout, result.Stderr)
	}
	b.Prints(t, in("echo $PWD $BASHFUL; cd /tmp"), "/workspace yes")
	WantEnding(t, b.Result(t, in("cd /; kill -TERM $$")), protocol.StatusSignaled, -1)
	loop := in("cd /; while :; do :; done")
	loop.Timeout = Duration(time.Second)
	WantEnding(t, b.Result(t, loop), protocol.StatusTimedOut, -1)
	b.Pause(t, b.ID)
	b.Prints(t, in(kept), asKept)

	WantEnding(t, b.Result(t, in("set -e; LAST=set; false")), protocol.StatusExited, 1)
	if result := b.Result(t, Job{Shell: "dev", Command: `false; deactivate; echo $LAST $PWD $plain`, Cwd: "/etc",
		Env: map[string]string{"plain": "it's"}}); result.Stdout != "set /etc it's\n" || result.Stderr != "" {
		t.Errorf("got %q and %q", result.Stdout, result.Stderr)
	}
}

func TestCommandIsLostWithItsMachine(t *testing.T) {
	b := sharedUp(t).NewBox(t, protocol.CreateRequest{})
	crash := panicLinux
	if b.Session(t, b.ID).Isolation == protocol.IsolationGVisor {
		crash = endAgent
	}
	doomed := b.Begin(t, Job{Command: "echo so far; read; " + crash + "; sleep 1000", Stdin: true})
	b.AwaitOutput(t, doomed, "so far")
	Must(t, b.Client.WriteStdin(Bounded(t), b.ID, doomed, []byte("\n"), client.StdinOptions{}))
	result := b.Wait(t, doomed)
	if result.Status != protocol.StatusLost || !result.Partial || result.Stdout != "so far\n" {
		t.Errorf("got %+v", result)
	}
}

// A wait sends newlines, follows its command to another host, and comes back if that host dies.
func TestWaitAlwaysComesBack(t *testing.T) {
	c := newCluster(t)
	s, _ := c.Gateway(t, "BERTH_HEARTBEAT=200ms")
	first := c.VMHost(t, "first", "BERTH_LEASE=3s")
	b := s.NewBox(t, protocol.CreateRequest{})
	waitFor := func(id string) *json.Decoder {
		body := `{"id": "` + id + `", "command": "echo before; read; echo after", "stdin": true}`
		response := bufio.NewReader(b.Open(t, http.MethodPost, "/processes?wait=true", strings.NewReader(body)).Body)
		if beats, err := response.Peek(3); string(beats) != "\n\n\n" {
			t.Fatalf("a silent command's response starts with %q, then %v", beats, err)
		}
		return json.NewDecoder(response)
	}
	var result protocol.Result
	moving := waitFor("moving")
	second := c.VMHost(t, "second", "BERTH_LEASE=3s")
	first.Interrupt(t)
	b.AwaitState(t, b.ID, protocol.StateRunning)
	Must(t, b.Client.WriteStdin(Bounded(t), b.ID, "moving", []byte("\n"), client.StdinOptions{}))
	if Must(t, moving.Decode(&result)); result.Status != protocol.StatusExited || result.Stdout != "before\nafter\n" {
		t.Errorf("across a move, got %+v", result)
	}

	dying := waitFor("dying")
	c.VMHost(t, "third", "BERTH_LEASE=3s")
	second.Kill()
	if Must(t, dying.Decode(&result)); result.ID != "dying" || result.Status != protocol.StatusLost || !result.Partial {
		t.Errorf("after its host died, got %+v", result)
	}
}
