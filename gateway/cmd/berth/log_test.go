//go:build linux

package main

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/gateway/internal/settings"
)

func TestTheOperatorsPatternsAreMaskedInLogs(t *testing.T) {
	c, err := loadConfig(settings.Sources{Environ: []string{"BERTH_DATA=" + t.TempDir(), `BERTH_AUDIT_REDACT=sk-\w+`}})
	if err != nil {
		t.Fatal(err)
	}
	for _, format := range []string{"text", "json"} {
		var out strings.Builder
		log := output.NewLogger(&out, "info", format, c.VMHost.Audit.Redactor()).With("bound", "sk-1")
		log.Info("said sk-2", "error", errors.New("saw sk-3"), "bytes", []byte("sk-4"),
			"list", []string{"sk-5"}, slog.Group("group", "in", "sk-6"), "plain", "kept")
		line := out.String()
		if strings.Contains(line, "sk-") || strings.Count(line, "***") != 6 || !strings.Contains(line, "kept") {
			t.Errorf("%s: %s", format, line)
		}
	}
}
