//go:build linux

package session

import (
	"log/slog"
	"strings"
	"testing"
)

func TestOnlyAWrongMoveIsLogged(t *testing.T) {
	var log strings.Builder
	s := &Session{log: slog.New(slog.NewTextHandler(&log, nil))}
	for _, next := range []phase{starting, running, checkpointing, running, pausing, stopped, asleep} {
		s.move(next, shown{})
	}
	if log.Len() > 0 {
		t.Errorf("a whole life logged %s", &log)
	}
	s.move(running, shown{})
	if !strings.Contains(log.String(), "from=asleep to=running") {
		t.Errorf("running without a start logged %q", &log)
	}
}
