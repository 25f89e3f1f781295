package main

import (
	"fmt"
	"strings"
	"testing"
)

// run is the events of a package with one test that passes, and a subtest that ends as told.
func run(subtest, pkg string) string {
	return fmt.Sprintf(`
		{"Action": "output", "Package": "p", "Test": "TestQuiet", "Output": "chatter\n"}
		{"Action": "output", "Package": "p", "Test": "TestOther/sub", "Output": "the reason\n"}
		{"Action": "pass", "Package": "p", "Test": "TestQuiet"}
		{"Action": %q, "Package": "p", "Test": "TestOther/sub"}
		{"Action": "output", "Package": "p", "Output": "summary\n"}
		{"Action": %q, "Package": "p"}`, subtest, pkg)
}

func TestOnlyWhatDidNotPassIsShownAndSkipsFailInCI(t *testing.T) {
	const noTests = `{"Action": "output", "Package": "p", "Output": "none\n"} {"Action": "skip", "Package": "p"}`
	for name, c := range map[string]struct {
		events string
		inCI   bool
		shown  string
		fails  string
	}{
		"a pass":                  {run("pass", "pass"), true, "summary\n", ""},
		"a failure":               {run("fail", "fail"), false, "the reason\nsummary\n", "failed in [p]"},
		"a test that never ended": {run("run", "fail"), false, "the reason\nsummary\n", "failed in [p]"},
		"a skip":                  {run("skip", "pass"), false, "the reason\nsummary\n", ""},
		"a skip in CI":            {run("skip", "pass"), true, "the reason\nsummary\n", "p.TestOther/sub"},
		"a package with no tests": {noTests, true, "none\n", ""},
		"no events":               {"", false, "", "ran nothing"},
		"no JSON":                 {"ok p", false, "", "go test -json"},
	} {
		var shown strings.Builder
		err := report(strings.NewReader(c.events), &shown, c.inCI)
		if shown.String() != c.shown || (err == nil) != (c.fails == "") || !strings.Contains(fmt.Sprint(err), c.fails) {
			t.Errorf("%s showed %q and ended with %v", name, &shown, err)
		}
	}
}
