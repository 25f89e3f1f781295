package queue

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// The tests below are also each other's samples: with QUEUE_SAMPLE set, they behave as it says.
func TestMain(m *testing.M) { os.Exit(Run(m)) }

// isSample acts out what QUEUE_SAMPLE has for the test, as in "TestA=fail TestB=skip".
func isSample(t *testing.T) bool {
	script, ok := os.LookupEnv("QUEUE_SAMPLE")
	_, act, _ := strings.Cut(script, t.Name()+"=")
	switch act, _, _ = strings.Cut(act, " "); act {
	case "fail":
		t.Error("the reason")
	case "skip":
		t.Skip("the reason")
	case "skip-part":
		t.Run("part", func(t *testing.T) { t.Skip("the reason") })
	case "panic":
		panic("the reason")
	case "exit":
		os.Exit(0)
	case "hang":
		time.Sleep(time.Hour)
	case "meet":
		if err := os.WriteFile(filepath.Join(Folder(), t.Name()), nil, 0o600); err != nil {
			t.Fatal(err)
		}
		for met := []os.DirEntry{}; len(met) < 2; time.Sleep(10 * time.Millisecond) {
			met, _ = os.ReadDir(Folder())
		}
	}
	return ok
}

func wantRun(t *testing.T, script string, succeeds bool, pattern string, flags ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], append([]string{"-workers=1", "-limit=1m"}, flags...)...)
	cmd.Env = append(os.Environ(), "QUEUE_SAMPLE="+script, "GORACE=atexit_sleep_ms=0")
	output, err := cmd.CombinedOutput()
	if (err == nil) != succeeds || !regexp.MustCompile("(?s)"+pattern).Match(output) {
		t.Errorf("%q ended with %v, and should have printed %s:\n%s", script, err, pattern, output)
	}
}

func TestFailuresShowAndTheRestRun(t *testing.T) {
	if isSample(t) {
		return
	}
	for act, shown := range map[string]string{
		"fail": "the reason", "panic": "panic: the reason", "exit": "exit status 0", "hang": "timed out",
	} {
		limit := "-limit=1m"
		if act == "hang" {
			limit = "-limit=3s"
		}
		pattern := `^FAIL  ` + t.Name() + `.*` + shown + `.*\nok    TestWorkersRunAtOnce.*FAIL: ` + t.Name() + `\n$`
		wantRun(t, t.Name()+"="+act, false, pattern, limit)
	}
}

func TestReasonsAreRepeatedAtTheEnd(t *testing.T) {
	if !isSample(t) {
		wantRun(t, t.Name()+"=fail", false, `\d tests[^\n]*\n +queue_test.go:\d+: the reason\n--- FAIL: `+t.Name())
	}
}

func TestWorkersRunAtOnce(t *testing.T) {
	if !isSample(t) {
		wantRun(t, "TestFailuresShowAndTheRestRun=meet TestWorkersRunAtOnce=meet", true, `\n4 tests`, "-workers=2")
	}
}

func TestNothingIsLeftOutSilently(t *testing.T) {
	if !isSample(t) {
		for _, ci := range []string{"", "true"} {
			t.Setenv("CI", ci)
			wantRun(t, t.Name()+"=skip", ci == "", `\nskip  `+t.Name()+`.*the reason`)
			wantRun(t, t.Name()+"=skip-part", ci == "", `\nskip  `+t.Name()+`.*the reason`)
		}
		wantRun(t, "", false, `no top-level test matches "Absent"`, "-test.run=Absent")
	}
}
