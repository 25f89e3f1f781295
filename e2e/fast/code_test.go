package fast

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// These guests have this computer's bash and Node.js, but no ipykernel: Python is tested in package e2e.

func bash(code string) Code { return Code{Language: protocol.Bash, Code: code} }

func js(code string) Code { return Code{Language: protocol.JavaScript, Code: code} }

func withTimeout(cell Code, timeout time.Duration) Code {
	cell.Timeout = Duration(timeout)
	return cell
}

// sendCell returns once a cell has been accepted, and hangs up.
func sendCell(t *testing.T, b Box, cell Code) {
	t.Helper()
	body, _ := json.Marshal(cell)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost,
		b.URL+"/v1/sessions/"+b.ID+"/code?stream=true", strings.NewReader(string(body)))
	Must(t, err)
	request.Header.Set("Authorization", "Bearer "+b.Admin)
	go func() {
		if response, err := http.DefaultClient.Do(request); err == nil {
			_ = response.Body.Close()
		}
	}()
	Eventually(t, "the cell is accepted", func() bool {
		return slices.ContainsFunc(b.Session(t, b.ID).AwakeFor, func(hold protocol.Hold) bool {
			return hold.Kind == "cell" && hold.Process == cell.ID
		})
	})
}

func waitCell(t *testing.T, b Box, id string) *protocol.Execution {
	t.Helper()
	execution, err := b.Client.WaitCell(Bounded(t), b.ID, id, client.CodeOptions{})
	Must(t, err)
	return execution
}

func TestCode(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	run := func(name string, test func(*testing.T, Box)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, u.NewBox(t, protocol.CreateRequest{IdleTimeout: Duration(time.Hour)}))
		})
	}
	run("JavaScriptKeepsWhatItDeclares", testJavaScript)
	run("BashKeepsItsState", testBash)
	run("VariablesFollowTheSession", testCellVariables)
	run("CellsRunOnceAndInOrder", testCellOrder)
	run("StoppingKeepsTheContext", testStoppingCells)
	run("ALostKernelIsReported", testLostKernels)
	run("Contexts", testContexts)
	run("OutputIsBoundedAndMasked", testCellOutput)
}

func testJavaScript(t *testing.T, b Box) {
	Must(t, b.Put(t, "lib.mjs", "export const two = 2; export default 3"))
	Must(t, b.Put(t, "old.cjs", "exports.four = 4"))
	for _, step := range [][2]string{
		{"const a = 1, { b, c: [d = 3] } = { b: 2, c: [] }; let e", ""},
		{"function sum() { return a + b + d }\nclass Box { n = 1 }\nsum()", "6"},
		{"let a = 10\nconst e = 5;class Box { n = 2 }[sum(), e, new Box().n, sum.name]", "[ 15, 5, 2, 'sum' ]"},
		{"let e;typeof e", "'undefined'"},
		{"console.log(await Promise.resolve('late')); Promise.resolve(1) // as it is", "late\nPromise { 1 }"},
		{"import three, { two as deux } from './lib.mjs'\nimport * as fs from 'fs'\nthree + deux", "5"},
		{"const { four } = require('./old.cjs'), path = await import('node:path'); path.sep + four", "'/4'"},
		{"const crypto = require('crypto'), process = 1; crypto.sign && fs.existsSync('.')", "true"},
		{"for (var i = 0; i < 3; i++);\nif (i) { var deep = 1 }", ""},
		{"[i, deep]", "[ 3, 1 ]"},
		{"setTimeout(() => { throw new Error('stray') }); void await new Promise(r => setTimeout(r, 20))", ""},
		{"require('child_process').execSync('echo child', { stdio: 'inherit' }); a", "child\n10"},
	} {
		b.Shows(t, js(step[0]), step[1])
	}
	thrown := b.Cell(t, js("1\nnull.x"), protocol.CellFailed).Error
	if thrown.Name != "TypeError" || !regexp.MustCompile(`\)\n +at .*cell-13:2:\d+\)?$`).MatchString(thrown.Traceback) {
		t.Errorf("got %+v", thrown)
	}
	long := b.Cell(t, js("throw new Error('\\x01'.repeat(1 << 20))"), protocol.CellFailed)
	if len(long.Error.Value) != 1<<20 {
		t.Errorf("an error's value of 1 MiB came as %.100q", long.Error.Value)
	}
	if wrong := b.Cell(t, js("let let"), protocol.CellFailed).Error; wrong.Name != "SyntaxError" {
		t.Errorf("got %+v", wrong)
	}
	b.Shows(t, js("const JSON = 1, Promise = 2; JSON"), "1")
	if data := b.Cell(t, js("({ a })"), protocol.CellOK).Results[0][protocol.MIMEJSON]; string(data) != `{"a":10}` {
		t.Errorf("got %s", data)
	}
}

func testBash(t *testing.T, b Box) {
	first := bash("pwd; mkdir sub; cd sub; n=1; twice() { echo $((2 * n)); }")
	first.Cwd = "/tmp"
	b.Shows(t, first, "/tmp")
	failed := b.Cell(t, bash("n=21; echo oops >&2; exit 3"), protocol.CellFailed)
	if failed.Stderr != "oops\n" || failed.Error.Value != "3" || failed.ExecutionCount != 2 {
		t.Errorf("got %+v", failed)
	}
	b.Cell(t, withTimeout(bash("sleep 999"), 200*time.Millisecond), protocol.CellTimedOut)
	b.Pause(t, b.ID)
	b.Shows(t, bash("twice; pwd; sleep 999 & echo $! >pid"), "42\n/tmp/sub")
	b.Shows(t, bash("kill -0 $(<pid)"), "")
	Must(t, Failure(b.Client.RestartContext(Bounded(t), b.ID, "bash")))
	b.Want(t, "while kill -0 $(</tmp/sub/pid); do sleep 0.02; done 2>/dev/null", "")
}

func testCellVariables(t *testing.T, b Box) {
	cells := []Code{
		bash(`echo "$A,$B,${#TOKEN}"`),
		js("var { A = '', B = '', TOKEN = '' } = process.env; console.log(`${A},${B},${TOKEN.length}`)"),
	}
	want := func(own map[string]string, text string) {
		t.Helper()
		for _, cell := range cells {
			cell.Env = own
			b.Shows(t, cell, text)
		}
	}
	update := func(r protocol.UpdateRequest) { Must(t, Failure(b.Client.UpdateSession(Bounded(t), b.ID, r))) }
	update(protocol.UpdateRequest{Env: map[string]*string{"A": new("1")}})
	want(map[string]string{"A": "own", "B": "it's"}, "own,it's,0")
	want(nil, "1,,0")
	update(protocol.UpdateRequest{
		Env:     map[string]*string{"A": nil, "B": new("2")},
		Secrets: map[string]*protocol.Secret{"TOKEN": {Value: "ten bytes!"}},
	})
	want(map[string]string{"B": "own"}, ",own,10")
	update(protocol.UpdateRequest{Secrets: map[string]*protocol.Secret{"TOKEN": nil}})
	want(nil, ",2,0")
}

func testCellOrder(t *testing.T, b Box) {
	named := func(id, code string) Code { return Code{ID: id, Language: protocol.Bash, Code: code} }
	sendCell(t, b, named("first", "until [ -e go ]; do sleep 0.02; done; echo 1 >>order"))
	sendCell(t, b, named("second", "echo 2 >>order; echo two"))
	sendCell(t, b, named("dropped", "echo 3 >>order"))
	sendCell(t, b, named("last", "echo 4 >>order"))
	Must(t, b.Client.InterruptCell(Bounded(t), b.ID, "dropped"))
	b.Pause(t, b.ID)
	b.Shows(t, Code{Context: "beside", Language: protocol.Bash, Code: "touch go"}, "")
	waitCell(t, b, "last")
	b.Shows(t, named("second", "echo again >>order"), "two")
	b.Want(t, "cat order", "1\n2\n4")
	if got := waitCell(t, b, "dropped"); got.Status != protocol.CellInterrupted || got.ExecutionCount != 0 {
		t.Errorf("got %+v", got)
	}
	if processes, err := b.Client.Processes(Bounded(t), b.ID); err != nil || len(processes) != 1 {
		t.Errorf("beside one command, the list has %+v: %v", processes, err)
	}
	Eventually(t, "the trail has the cell", func() bool {
		events, err := b.Client.Audit(Bounded(t), b.ID, client.AuditOptions{Kinds: []protocol.AuditKind{"cell"}})
		Must(t, err)
		var told []string
		for _, e := range events {
			if e.Process == "second" {
				told = append(told, fmt.Sprint(e.Kind, " ", e.Name, " ", e.Detail, " ", e.Command))
			}
		}
		return slices.Equal(told, []string{"cell.started bash bash echo 2 >>order; echo two", "cell.ended bash ok "})
	})
}

func testStoppingCells(t *testing.T, b Box) {
	b.Shows(t, js("let kept = 1"), "")
	late := b.Cell(t, withTimeout(js("for (;;);"), 200*time.Millisecond), protocol.CellTimedOut)
	if late.Error.Name != "TimeoutError" || late.KernelEnded {
		t.Errorf("got %+v and %+v", late, late.Error)
	}
	wait := b.BeginCell(t, js("console.log(1); await new Promise(() => {})"))
	Must(t, b.Client.InterruptContext(Bounded(t), b.ID, "javascript"))
	if got := wait(); got.Status != protocol.CellInterrupted {
		t.Errorf("got %+v", got)
	}
	for range 5 { // most of these are stopped in the middle of a write
		b.Cell(t, withTimeout(js("for (;;) process.stdout.write('.')"), 50*time.Millisecond), protocol.CellTimedOut)
	}
	b.Shows(t, js("console.log(kept)"), "1")

	wait = b.BeginCell(t, js("await 0; console.log(1); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)"))
	Must(t, b.Client.InterruptContext(Bounded(t), b.ID, "javascript"))
	if got := wait(); !got.KernelEnded || !strings.Contains(got.Error.Value, "ignored the interrupt") {
		t.Errorf("got %+v and %+v", got, got.Error)
	}
	if !b.Shows(t, js("typeof kept"), "'undefined'").Restarted {
		t.Error("the next cell does not say that its kernel is new")
	}
}

func testLostKernels(t *testing.T, b Box) {
	b.Shows(t, bash("kept=1"), "")
	died := b.Cell(t, js("console.log('last'); process.exit(3)"), protocol.CellKernelDied)
	if died.Stdout != "last\n" || !died.KernelEnded || !strings.Contains(died.Error.Value, "exited with code 3") {
		t.Errorf("got %+v and %+v", died, died.Error)
	}
	if !b.Shows(t, js("1"), "1").Restarted || b.Shows(t, js("2"), "2").Restarted {
		t.Error("just the next cell has to say that its kernel is new")
	}
	wait := b.BeginCell(t, js("console.log(1); await new Promise(() => {})"))
	b.CLI(t, "restart", b.ID)
	if got := wait(); got.Status != protocol.CellLost {
		t.Errorf("under a restart, got %+v", got)
	}
	if !b.Shows(t, bash("echo ${kept-gone}"), "gone").Restarted || !b.Shows(t, js("1"), "1").Restarted {
		t.Error("after a restart, a context does not say that it is new")
	}
}

func testContexts(t *testing.T, b Box) {
	ctx := Bounded(t)
	request := protocol.ContextRequest{Name: "work", Language: protocol.JavaScript, Cwd: "/tmp"}
	for range 2 {
		Must(t, Failure(b.Client.CreateContext(ctx, b.ID, request)))
	}
	request.Cwd = "/"
	WantCode(t, Failure(b.Client.CreateContext(ctx, b.ID, request)), protocol.ErrNameTaken, "work")
	WantCode(t, Failure(b.TryCell(t, Code{Context: "work", Language: protocol.Bash})), protocol.ErrConflict, "bash")
	WantCode(t, Failure(b.TryCell(t, Code{Context: "work", User: "nobody"})), protocol.ErrConflict, "nobody")
	WantCode(t, Failure(b.TryCell(t, Code{Code: "1", Cwd: "/missing"})), protocol.ErrCwdNotFound, "/missing")
	pid := b.Cell(t, Code{Context: "work", Code: "let x = 1; process.chdir('/'); process.pid"}, protocol.CellOK)
	b.Shows(t, js("typeof x"), "'undefined'")

	wait := b.BeginCell(t, Code{Context: "work", Code: "console.log(x); await 0; for (;;);"})
	Must(t, Failure(b.Client.RestartContext(ctx, b.ID, "work")))
	if got := wait(); got.Status != protocol.CellInterrupted {
		t.Errorf("under a restart, got %+v", got)
	}
	b.Want(t, "test -e /proc/"+pid.Results[0].Text(protocol.MIMEText)+" || echo gone", "gone")
	if got := b.Shows(t, Code{Context: "work", Code: "typeof x + process.cwd()"}, "'undefined/tmp'"); got.Restarted {
		t.Error("a restart that was asked for is reported")
	}
	Must(t, b.Client.DeleteContext(ctx, b.ID, "javascript"))
	WantCode(t, b.Client.DeleteContext(ctx, b.ID, "javascript"), protocol.ErrContextNotFound, "javascript")

	update := protocol.UpdateRequest{Env: map[string]*string{"PATH": new("/workspace")}}
	Must(t, Failure(b.Client.UpdateSession(ctx, b.ID, update)))
	WantCode(t, Failure(b.TryCell(t, Code{Code: "1"})), protocol.ErrLanguageUnavailable, "install Python")
	Must(t, b.Put(t, "python3", "#!/bin/sh\nexec /usr/bin/python3 -S \"$@\"", client.WithMode(0o755)))
	_, err := b.Client.CreateContext(ctx, b.ID, protocol.ContextRequest{})
	WantCode(t, err, protocol.ErrLanguageUnavailable, "pip install ipykernel")

	b.Pause(t, b.ID)
	contexts, err := b.Client.Contexts(ctx, b.ID)
	if err != nil || len(contexts) != 1 || contexts[0].Name != "work" || contexts[0].Cwd != "/tmp" {
		t.Errorf("the contexts are %+v: %v", contexts, err)
	}
	b.WantStillAsleep(t, b.ID)
}

func testCellOutput(t *testing.T, b Box) {
	secrets := map[string]*protocol.Secret{
		"TOKEN": {Value: "hidden\"va\\lue"}, "KEY": {Value: strings.Repeat("a hidden line of a long key\n", 4)},
		"QUOTES": {Value: `hidden'"\`}, "FLAG": {Value: "true"}, "NAME": {Value: "stdout"},
	}
	Must(t, Failure(b.Client.UpdateSession(Bounded(t), b.ID, protocol.UpdateRequest{Secrets: secrets})))
	leaky := b.Cell(t, js(`const t = process.env.TOKEN
		for (const letter of t + "é") { process.stdout.write(letter); await new Promise(r => setTimeout(r, 5)) }
		console.error(JSON.stringify(t), [process.env.KEY, process.env.QUOTES])
		throw new Error(t)`), protocol.CellFailed)
	shown := b.Cell(t, js("({ [t]: t })"), protocol.CellOK)
	if all, _ := json.Marshal([]any{leaky, shown}); strings.Contains(string(all), "hidden") ||
		leaky.Stdout != "*************é" || len(shown.Results[0]) != 3 {
		t.Errorf("got %s", all)
	}

	loud := b.Cell(t, bash("seq 1000000"), protocol.CellOK)
	if n := len(loud.Stdout); !loud.Truncated || n > protocol.MaxCellTextBytes+100 || n < protocol.MaxCellTextBytes/2 ||
		!strings.HasPrefix(loud.Stdout, "1\n2\n") || !strings.HasSuffix(loud.Stdout, "\n1000000\n") {
		t.Errorf("got %d bytes, and %+v", n, loud.Cell)
	}
	if huge := b.Cell(t, js("'x'.repeat(11 << 20)"), protocol.CellOK); !huge.Truncated || len(huge.Results) > 0 {
		t.Errorf("got %d results, and %+v", len(huge.Results), huge.Cell)
	}
	b.Shows(t, js("t.length"), "13")
}

func TestCellGoesOnAtAnotherHost(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	site, _ := c.Gateway(t)
	first := c.VMHost(t, "a")
	b := site.LastingBox(t, protocol.CreateRequest{})
	b.Shows(t, js("let kept = 42"), "")
	wait := b.BeginCell(t, js(`console.log('before')
		while (!require('fs').existsSync('go')) await new Promise(r => setTimeout(r, 20))
		console.log('after'); kept`))
	c.VMHost(t, "b")
	first.Interrupt(t)
	b.Want(t, "touch go", "")
	if got := wait(); got.Stdout != "before\nafter\n" || got.Results[0].Text(protocol.MIMEText) != "42" {
		t.Errorf("got %+v", got)
	}
}

func (c *specCaller) callCode() {
	c.ids["cell"], c.ids["name"] = "one", "work"
	c.fail("getCell", protocol.ErrCellNotFound, specCall{})
	c.fail("restartContext", protocol.ErrContextNotFound, specCall{})
	c.fail("runCode", protocol.ErrInvalidRequest, specCall{body: `{"code": "1", "language": "cobol"}`})
	c.succeed("createContext", 201, specCall{body: `{"name": "work", "language": "javascript", "cwd": "/tmp"}`})
	answer := c.succeed("runCode", 200, specCall{query: "max_output=4", body: `{
		"id": "one", "context": "work", "code": "console.log('0123456789'); [1]", "timeout": "1m", "env": {"A": "b"}
	}`})
	const cut = `"01\n[... 7 bytes omitted ...]\n9\n"`
	if !strings.Contains(answer, cut) || !strings.Contains(answer, `"truncated":true`) {
		c.t.Errorf("the answer is %s", answer)
	}
	c.succeed("runCode", 200, specCall{body: `{"language": "bash", "code": "false"}`})
	c.fail("getCell", protocol.ErrGenerationChanged, specCall{query: "generation=9"})

	read := func(after string) (names, ids []string) {
		events := c.succeed("getCell", 200, specCall{query: "stream=true", headers: []string{"Last-Event-ID", after}})
		pattern := regexp.MustCompile(`event: (\w+)\nid: (\d+)\ndata: (.*)\n\n`)
		for _, event := range pattern.FindAllStringSubmatch(events, -1) {
			names, ids = append(names, event[1]), append(ids, event[2])
			c.conform("CellEvent", event[3])
		}
		return names, ids
	}
	all, ids := read("0")
	if rest, _ := read(ids[1]); fmt.Sprint(all, rest) != "[start stdout result end] [result end]" {
		c.t.Errorf("the events are %s, and after the second %s", all, rest)
	}
	c.succeed("interruptCell", 204, specCall{})
	c.succeed("listContexts", 200, specCall{})
	c.succeed("interruptContext", 204, specCall{})
	c.succeed("restartContext", 200, specCall{})
	c.succeed("deleteContext", 204, specCall{})
}
