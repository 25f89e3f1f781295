package e2e

import (
	"os"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
)

func TestExamplesOfTheSDKs(t *testing.T) {
	u := sharedUp(t)
	env := []string{"BERTH_URL=" + u.URL, "BERTH_TOKEN=" + u.Admin}
	t.Run("AgentLoop", func(t *testing.T) {
		got := RunWithSDK(t, env, "go", "run", "../protocol/client/examples/agentloop")
		if strings.Count(got, "(asleep)") != 3 || !strings.HasSuffix(got, "hello from app\n") {
			t.Errorf("it printed:\n%s", got)
		}
	})
	t.Run("CSVAnalysis", func(t *testing.T) {
		table := t.TempDir() + "/sales.csv"
		Must(t, os.WriteFile(table, []byte("\uFEFFregion,amount\r\nnorth,10\r\nsouth,32\r\n"), 0o600))
		got := RunWithSDK(t, env, "../.tools/python/bin/python", "../protocol/python/examples/analyse_csv.py", table)
		if !strings.Contains(got, "amount: count 2, mean 21, min 10, max 32") {
			t.Errorf("it printed:\n%s", got)
		}
	})
}
