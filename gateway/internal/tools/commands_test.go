package tools

import (
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestReport(t *testing.T) {
	for want, result := range map[string]protocol.Result{
		"exit code 0": {Process: protocol.Process{Status: protocol.StatusExited, ExitCode: new(0)}},
		"ended by signal TERM\n--- stderr ---\nred\r\n100%\ndone": {
			Process: protocol.Process{Status: protocol.StatusSignaled, Signal: "TERM"},
			Stderr:  "\x1b]0;title\a\x1b[1;31mred\x1b[0m\r\n1%\r50%\r100%\ndone\n",
		},
		"did not finish: out_of_memory\n--- stdout ---\n\uFFFD": {
			Process: protocol.Process{Status: protocol.StatusOutOfMemory}, Stdout: "\xff",
		},
	} {
		if got := report(result); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
