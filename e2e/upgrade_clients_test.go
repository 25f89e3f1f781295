//go:build upgrade

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
)

func TestUpgradeKeepsOldClientsWorking(t *testing.T) {
	forEachRelease(t, func(t *testing.T, r release) {
		c := oldClients{r, sharedUp(t)}
		t.Run("README", c.testReadme)
		t.Run("CLI", c.testCLI)
		t.Run("Go", c.testGo)
		t.Run("Python", c.testPython)
		t.Run("TypeScript", c.testTypeScript)
		t.Run("WebIDE", c.testWebIDE)
	})
}

// oldClients are a release's programs and docs, and today's server.
type oldClients struct {
	release
	today *Up
}

func (c oldClients) env() []string {
	return []string{"BERTH_URL=" + c.today.URL, "BERTH_TOKEN=" + c.today.Admin}
}

var codeBlock = regexp.MustCompile("(?ms)^```\\w+\n(.*?)^```$")

// example returns the first block of code in a page of the release that has the text.
func (r release) example(t *testing.T, page, text string) string {
	t.Helper()
	content, err := os.ReadFile(r.path(page))
	Must(t, err)
	for _, block := range codeBlock.FindAllStringSubmatch(string(content), -1) {
		if strings.Contains(block[1], text) {
			return block[1]
		}
	}
	t.Fatalf("%s of %s has no example with %q", page, r.commit, text)
	return ""
}

func writeProgram(t *testing.T, dir, name, text string) string {
	path := filepath.Join(dir, name)
	Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func wantPrinted(t *testing.T, got, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(got) {
		t.Errorf("it printed %q, which does not match %q", got, pattern)
	}
}

// script runs lines of bash in a new folder that has the release's bin/berth.
// That finds today's berth up by its data folder.
func (c oldClients) script(t *testing.T, lines string) string {
	t.Helper()
	dir := t.TempDir()
	Must(t, os.Symlink(c.path("bin"), filepath.Join(dir, "bin")))
	env := []string{
		"BERTH_DATA=" + c.today.Data, "BERTH_URL=", "BERTH_TOKEN=", "PATH=" + c.path("bin") + ":" + os.Getenv("PATH"),
	}
	return RunWithSDK(t, env, "bash", "-euo", "pipefail", "-c", `cd "$0"`+"\n"+lines, dir)
}

func (c oldClients) testReadme(t *testing.T) {
	servers.Require(t, "jq")
	byCLI := c.example(t, "README.md", "bin/berth cp")
	byHTTP := strings.ReplaceAll(c.example(t, "README.md", "curl -s -H"), "http://127.0.0.1:7681", c.today.URL)
	wantPrinted(t, c.script(t, byCLI+byHTTP), `(?s)^42\n.*"status":"exited","exit_code":0,.*"stdout":"42\\n"`)
}

// Each line of cliTour prints one of cliTranscript.
const (
	cliTour = `berth version | grep -o "$RELEASE"
berth volume create notes --size 16M >/dev/null; berth volume ls | grep -o notes
ID=$(TOKEN=old-secret berth create --secret TOKEN --volume notes:/notes:ro --metadata by=cli --idle-timeout 0); ` +
		`berth ls | grep -c $ID
berth exec $ID -c -- 'echo $TOKEN'
printf 'b\na\n' | berth exec $ID -- sort | paste -s
berth exec $ID -c -- 'exit 3' || echo $?
mkdir in; echo copied >in/file; berth cp in $ID:; berth cp $ID:in out; cat out/file
echo 'echo typed-$((6 * 7))' | berth shell $ID | grep -ao typed-42
JOB=$(berth exec $ID -d -c -- 'echo logged'); berth logs $ID -f $JOB
berth snapshot create $ID by-old-cli
berth exec $ID -- rm -r in; berth snapshot rollback $ID by-old-cli >/dev/null; berth exec $ID -- cat in/file
berth pause $ID >/dev/null; berth update $ID --job-timeout 5m >/dev/null; berth ls | grep $ID | grep -o paused
FORK=$(berth fork $ID); berth exec $FORK -- cat in/file
berth resume $ID >/dev/null; berth usage $ID --json | jq '.awake_seconds > 0'
berth audit $ID | grep -o session.created
berth template ls | grep -o default
berth tenant set old-cli quotas.running=3 >/dev/null; berth tenant show old-cli --json | jq .quotas.running
berth host ls --json | jq length
{ berth rm $ID $FORK; berth snapshot rm by-old-cli; berth volume rm notes; } >/dev/null; berth ls | grep -c $ID || true
`
	cliTranscript = `%s
notes
1
**********
a	b
3
copied
typed-42
logged
by-old-cli
copied
paused
copied
true
session.created
default
3
1
0
`
)

func (c oldClients) testCLI(t *testing.T) {
	servers.Require(t, "jq")
	got := c.script(t, "RELEASE="+c.commit+"\n"+cliTour)
	if want := fmt.Sprintf(cliTranscript, c.commit); got != want {
		t.Errorf("it printed:\n%swant:\n%s", got, want)
	}
}

const goProgram = `package main

import (
	"context"
	"fmt"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func main() {
	ctx := context.Background()
	%s
}
`

func (c oldClients) testGo(t *testing.T) {
	program := writeProgram(t, t.TempDir(), "main.go",
		fmt.Sprintf(goProgram, c.example(t, "docs/go.md", "client.FromEnv")))
	wantPrinted(t, RunWithSDK(t, c.env(), "go", "-C", c.tree, "run", program), `^42\n$`)
	loop := RunWithSDK(t, c.env(), "go", "-C", c.tree, "run", "./protocol/client/examples/agentloop")
	wantPrinted(t, loop, `(?s)^(\(asleep\)\n.*){3}hello from app\n$`)
}

// wantScenario runs the release's own test of an SDK, in which a socket is cut and a session paused.
func (c oldClients) wantScenario(t *testing.T, program string, args ...string) {
	t.Helper()
	url, cutURL := Cuttable(t, c.today.URL)
	got := RunWithSDK(t, append(c.env(), "BERTH_URL="+url, "CUT_URL="+cutURL), program, args...)
	if got != ScenarioTranscript {
		t.Errorf("it printed:\n%swant:\n%s", got, ScenarioTranscript)
	}
}

func indented(code string) string { return "    " + strings.ReplaceAll(code, "\n", "\n    ") }

func (c oldClients) testPython(t *testing.T) {
	const page = "docs/python.md"
	python := c.path("venv/bin/python")
	run := func(program string) string { return RunWithSDK(t, c.env(), python, "-I", "-c", program) }
	wantPrinted(t, run(c.example(t, page, "berth.Client().create()")), `^42\n\n$`)

	withAsyncio := "import asyncio, berth\nasync def main():\n" +
		indented(c.example(t, page, "berth.AsyncClient()")+"print(result.stdout)")
	wantPrinted(t, run(withAsyncio+"\nasyncio.run(main())"), `^1\n2\n3\n\n$`)

	makefile := `box.files.write("Makefile", "test:\n\t@echo passed\n")` + "\n"
	streaming := "import berth\nwith berth.Client().create() as box:\n" +
		indented(makefile+c.example(t, page, "box.connect()"))
	wantPrinted(t, run(streaming), `^stdout b'passed\\n'\n0\n$`)

	table := writeProgram(t, t.TempDir(), "sales.csv", "region,amount\nnorth,10\nsouth,32\n")
	analysis := RunWithSDK(t, c.env(), python, c.path("protocol/python/examples/analyse_csv.py"), table)
	wantPrinted(t, analysis, "amount: count 2, mean 21, min 10, max 32")

	c.wantScenario(t, python, c.path("protocol/python/tests/scenario.py"), "sync")
	c.wantScenario(t, python, c.path("protocol/python/tests/scenario.py"), "async")
}

func (c oldClients) testTypeScript(t *testing.T) {
	const page = "docs/typescript.md"
	dir := t.TempDir()
	Must(t, os.Mkdir(filepath.Join(dir, "node_modules"), 0o700))
	Must(t, os.Symlink(c.path("web/client"), filepath.Join(dir, "node_modules/berth")))
	source := writeProgram(t, dir, "main.mts",
		c.example(t, page, "new Client()")+c.example(t, page, "session.connect()"))
	RunWithSDK(t, nil, c.path("web/node_modules/.bin/tsc"), "--noCheck", "--target", "es2022", "--module", "nodenext",
		source)
	wantPrinted(t, RunWithSDK(t, c.env(), "node", filepath.Join(dir, "main.mjs")), `^0 Linux \S+\n\na\nb\n0\n$`)

	c.wantScenario(t, "node", c.path("web/e2e/scenario.js"))
}

// testWebIDE asks the example's back end for a token twice, as two visits to its page would.
func (c oldClients) testWebIDE(t *testing.T) {
	holdPagePort(t)
	var log Transcript
	server := exec.CommandContext(t.Context(), servers.Require(t, "node"), c.path("web/examples/ide/server.js"))
	server.Env, server.Stdout, server.Stderr = append(os.Environ(), c.env()...), &log, &log
	Must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	Eventually(t, "the back end prints something", func() bool { return log.String() != "" })
	wantPrinted(t, log.String(), `^http://localhost:7690\n`)

	visit := func() Box {
		backEnd := &Site{URL: "http://127.0.0.1:7690"}
		reply := backEnd.Ask(t, "", "POST /token", "", "Origin", "http://localhost:7690").WantStatus(t, http.StatusOK)
		var grant struct{ Session, Token string }
		Must(t, json.Unmarshal(reply.Body, &grant))
		return Box{Site: holding(t, c.today.Site, grant.Token), ID: grant.Session}
	}
	first := visit()
	adopt(t, Box{Site: c.today.Site}, protocol.Session{ID: first.ID})
	first.Want(t, "echo edited >file", "")
	visit().Want(t, "cat file", "edited")
}
