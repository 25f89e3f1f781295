//go:build linux

package main

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// warningsAbout returns the lines about a variable that a verb logs at its start.
func warningsAbout(t *testing.T, variable string) (lines []string) {
	name, value, _ := strings.Cut(variable, "=")
	t.Setenv("BERTH_DATA", t.TempDir())
	t.Setenv(name, value)
	var out strings.Builder
	cmd := withConfig(&cobra.Command{Use: "verb"}, func(*cobra.Command, *config, *slog.Logger) error { return nil })
	cmd.SetErr(&out)
	cmd.SetArgs([]string{})
	if err := cmd.ExecuteContext(t.Context()); err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(out.String()) {
		if strings.Contains(line, name) {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestMisspeltVariableIsNamedWithTheNearestAndWithoutItsValue(t *testing.T) {
	for name, nearest := range map[string]string{
		"BERTH_IDLE_TIMOUT":      "BERTH_IDLE_TIMEOUT",
		"BERTH_LIMITS_MEMORY_MB": "BERTH_LIMITS_MEMORY_MIB",
		"BERTH_TOKN":             "BERTH_TOKEN",
		"BERTH_PREVIEW_PORT":     "BERTH_PREVIEWS_PORT",
		"berth_redis":            "BERTH_REDIS",
	} {
		t.Run(name, func(t *testing.T) {
			lines := warningsAbout(t, name+"=hunter2")
			if len(lines) != 1 || !strings.Contains(lines[0], nearest) || strings.Contains(lines[0], "hunter2") {
				t.Errorf("the log has %q, want one line that names %s", lines, nearest)
			}
		})
	}
}

func TestVariablesThatSomethingReadsGetNoWarning(t *testing.T) {
	for _, variable := range []string{
		"BERTH_LISTEN=:1", "BERTH_VMHOST_NAME=a", "BERTH_METRICS_LISTEN=127.0.0.1:1", "BERTH_EMPTY=",
		"BERTH_URL=a", "BERTH_TOKEN=a", "BERTH_CA_FILE=a", "BERTH_REGISTRY_USERNAME=a", "BERTH_REGISTRY_PASSWORD=a",
		"BERTH_TEST_DRIVER=a", "BERTH_CHAOS=a", "BERTH_CHAOS_SEED=1", "BERTH_DOCS=a", "BERTH_BINARY=a",
		"BERTH_SERVICE_HOST=a", "BERTH_SERVICE_PORT=1", "BERTH_SERVICE_PORT_HTTP=1", "BERTH_PORT=tcp://a:1",
		"BERTH_PORT_7681_TCP=tcp://a:1", "BERTH_REDIS_PORT=tcp://a:1", "BERTH_REDIS_PORT_6379_TCP_ADDR=a",
	} {
		t.Run(variable, func(t *testing.T) {
			if lines := warningsAbout(t, variable); len(lines) > 0 {
				t.Errorf("the log has %q", lines)
			}
		})
	}
}
