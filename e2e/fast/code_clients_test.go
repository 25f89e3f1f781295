package fast

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

func TestTheSDKsRunACellOnceAcrossACut(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	for name, command := range map[string][]string{
		"Python":     {"../../.tools/python/bin/python", "../../protocol/python/tests/code_scenario.py"},
		"TypeScript": {"node", "../../web/e2e/code.js"},
	} {
		t.Run(name, func(t *testing.T) {
			url, cutURL := Cuttable(t, u.URL)
			env := []string{"BERTH_URL=" + url, "BERTH_TOKEN=" + u.Admin, "CUT_URL=" + cutURL}
			const want = "told before after\ngave up\nruns 1\nforgot none\ncontexts 0\n"
			if got := RunWithSDK(t, env, command[0], command[1:]...); got != want {
				t.Errorf("it printed:\n%swant:\n%s", got, want)
			}
		})
	}
}

func TestCommandLineRunsCode(t *testing.T) {
	t.Parallel()
	b := newUp(t).NewBox(t, protocol.CreateRequest{})
	code := func(args ...string) *exec.Cmd {
		return Berth(t, append([]string{"BERTH_URL=" + b.URL, "BERTH_TOKEN=" + b.Admin, "code", b.ID}, args...)...)
	}
	run := func(stdin string, exit int, args ...string) (stdout, stderr string) {
		t.Helper()
		cmd := code(args...)
		var out, errs strings.Builder
		cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &out, &errs
		if err := cmd.Run(); cmd.ProcessState.ExitCode() != exit {
			t.Fatalf("berth code %q: %v, want the code %d: %s", args, err, exit, &errs)
		}
		return out.String(), errs.String()
	}
	file := filepath.Join(t.TempDir(), "cell.js")
	Must(t, os.WriteFile(file, []byte("\uFEFFconst n = 41\r\n"), 0o600))
	run("", 0, "--context", "mine", "-l", "javascript", "-f", file)
	if stdout, _ := run("process.stdout.write('so'); n + 1", 0, "--context", "mine"); stdout != "so\n42\n" {
		t.Errorf("it printed %q", stdout)
	}
	if _, stderr := run("", 1, "--context", "mine", "null.x"); strings.Count(stderr, "TypeError") != 1 {
		t.Errorf("a failure printed %q", stderr)
	}
	stdout, _ := run("", 124, "-l", "bash", "--timeout", "200ms", "--json", "sleep 1000")
	var execution protocol.Execution
	if err := json.Unmarshal([]byte(stdout), &execution); err != nil || execution.Status != protocol.CellTimedOut {
		t.Errorf("a timeout printed %q", stdout)
	}

	run("", 0, "-l", "bash", "x=kept")
	endless := code("-l", "bash", "echo begun; sleep 1000")
	printed, err := endless.StdoutPipe()
	Must(t, err)
	Must(t, endless.Start())
	Must(t, Failure(bufio.NewReader(printed).ReadString('\n')))
	Must(t, endless.Process.Signal(os.Interrupt))
	if err := endless.Wait(); endless.ProcessState.ExitCode() != 130 {
		t.Errorf("Ctrl-C ended it with %v", err)
	}
	b.Shows(t, bash("echo $x"), "kept")

	b.CLI(t, "context", "restart", b.ID, "bash")
	b.Shows(t, bash("echo $x"), "")
	b.CLI(t, "context", "rm", b.ID, "bash")
	if list := b.CLI(t, "context", "ls", b.ID); !strings.Contains(list, "mine") || strings.Contains(list, "bash") {
		t.Errorf("the contexts are\n%s", list)
	}
}
