package cli

import (
	"testing"

	"github.com/berth-sh/berth/gateway/internal/cli/terminal"
	"github.com/berth-sh/berth/protocol"
)

func TestTerminalToOpen(t *testing.T) {
	shell := func(id string, status protocol.Status) protocol.Process {
		return protocol.Process{ID: id, Status: status, PTY: &terminal.DefaultSize}
	}
	running, ended := shell("main", protocol.StatusRunning), shell("main", protocol.StatusExited)
	type list = []protocol.Process
	for i, test := range []struct {
		processes list
		name      string
		fresh     bool
		want      string // "fresh" is any new name, and "" an error
	}{
		{nil, "", false, "main"},
		{list{running}, "", false, "main"},
		{list{running}, "", true, "fresh"},
		{list{ended}, "", false, "fresh"},
		{list{ended, shell("main-x", protocol.StatusRunning)}, "", false, "main-x"},
		{list{ended}, "main", false, "main"},
		{list{running}, "main", true, ""},
		{list{{ID: "build"}}, "build", false, ""},
	} {
		got, err := terminalToOpen(test.processes, test.name, test.fresh)
		if len(got) == len(freshName(mainTerminal)) {
			got = "fresh"
		}
		if got != test.want || (err != nil) != (got == "") {
			t.Errorf("case %d: %q, %v; want %q", i, got, err, test.want)
		}
	}
}
