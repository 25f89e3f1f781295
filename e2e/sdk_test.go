package e2e

import (
	"image/png"
	"os"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
)

func TestTheExampleOfAnAgentLoop(t *testing.T) {
	u := sharedUp(t)
	env := []string{"BERTH_URL=" + u.URL, "BERTH_TOKEN=" + u.Admin}
	got := RunWithSDK(t, env, "go", "run", "../protocol/client/examples/agentloop")
	if strings.Count(got, "(asleep)") != 3 || !strings.HasSuffix(got, "hello from app\n") {
		t.Errorf("it printed:\n%s", got)
	}
}

func TestTheExampleOfACSVAnalysis(t *testing.T) {
	u := startDataUp(t)
	env := []string{"BERTH_URL=" + u.URL, "BERTH_TOKEN=" + u.Admin}
	table, chart := t.TempDir()+"/sales.csv", t.TempDir()+"/chart.png"
	Must(t, os.WriteFile(table, []byte("\uFEFFamount,region\r\n10,north\r\n32,south\r\n"), 0o600))
	const example = "../protocol/python/examples/analyse_csv.py"
	got := RunWithSDK(t, env, "../.tools/python/bin/python", example, table, chart)
	if got != "amount: count 2, mean 21, min 10, max 32\n" {
		t.Errorf("it printed:\n%s", got)
	}
	file, err := os.Open(chart)
	Must(t, err)
	defer file.Close()
	Must(t, Failure(png.Decode(file)))
}
