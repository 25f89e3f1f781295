package servers

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// verdict records how Require ends a test.
type verdict struct {
	testing.TB
	text string
}

func (v *verdict) Skipf(format string, args ...any) { v.text = "skip: " + fmt.Sprintf(format, args...) }
func (v *verdict) Fatalf(format string, args ...any) {
	v.text = "fail: " + fmt.Sprintf(format, args...)
}

func TestMissingProgramSkipsButFailsInCI(t *testing.T) {
	for ci, want := range map[string]string{"": "skip", "1": "fail"} {
		t.Setenv("CI", ci)
		v := &verdict{TB: t}
		Require(v, "no-such-program")
		if !strings.HasPrefix(v.text, want+": this test needs no-such-program") {
			t.Errorf("with CI=%q: got %q", ci, v.text)
		}
	}
}

func TestServerDiesWithAKilledTest(t *testing.T) {
	const variable = "BERTH_TEST_HOLD_REDIS"
	if os.Getenv(variable) != "" {
		fmt.Println(Redis(t).child.cmd.Process.Pid)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	Require(t, "redis-server")
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"=1", "TMPDIR="+t.TempDir())
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	defer stdin.Close()
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	pid, _ := bufio.NewReader(stdout).ReadString('\n')
	alive := func() bool {
		// A zombie has no command line.
		line, _ := os.ReadFile("/proc/" + strings.TrimSpace(pid) + "/cmdline")
		return strings.Contains(string(line), "redis-server")
	}
	if !alive() {
		t.Errorf("no server has the id %q", pid)
	}
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
	for deadline := time.Now().Add(time.Minute); alive(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the server outlived the test")
		}
	}
}
