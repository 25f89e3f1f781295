package fast

import (
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
)

func TestTheSDKsFileToolsRoundTripsAndFanOut(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	operator := u.Token(t, "--scope", "operator")
	env := []string{"BERTH_URL=" + u.URL, "BERTH_TOKEN=" + u.Admin, "OPERATOR_TOKEN=" + operator}
	for name, command := range map[string][]string{
		"Python":     {"../../.tools/python/bin/python", "../../protocol/python/tests/files_scenario.py"},
		"TypeScript": {"node", "../../web/e2e/files.js", t.TempDir()},
	} {
		t.Run(name, func(t *testing.T) {
			if got := RunWithSDK(t, env, command[0], command[1:]...); got != "done\n" {
				t.Errorf("it printed %q", got)
			}
		})
	}
}
