//go:build linux

package host

import (
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/golden"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

func goldenHost(t *testing.T, g golden.Bucket) *standInHost {
	return newStandInHost(t, func(o *Options) { o.Records, o.Snapshots = record.Store{Bucket: g}, g.Keys })
}

func TestGoldenProcessTable(t *testing.T) {
	golden.Each(t, func(t *testing.T, g golden.Bucket) {
		s, err := goldenHost(t, g).Open(t.Context(), adminOf(golden.Tenant), g.Parent, protocol.AccessOwn)
		noFailure(t, err)
		defer s.Close()

		report, err := s.Processes.Find(t.Context(), "report", 0)
		noFailure(t, err)
		result, err := report.Result(t.Context(), 1024)
		noFailure(t, err)
		if result.Status != protocol.StatusExited || *result.ExitCode != 3 || result.Stdout != "out **********\n" ||
			result.Stderr != "err\n" {
			t.Errorf("the command's result is %+v", result)
		}

		terminal, err := s.Processes.Find(t.Context(), "terminal", 0)
		noFailure(t, err)
		got := terminal.Record()
		if got.Status != protocol.StatusRunning || *got.PTY != (protocol.Size{Cols: 40, Rows: 5}) {
			t.Errorf("the terminal is %+v", got)
		}
		screen, err := terminal.Logs()[0].Screen(t.Context())
		noFailure(t, err)
		if !strings.Contains(string(screen.Repaint), "on the screen") {
			t.Errorf("its screen is %q", screen.Repaint)
		}

		output, err := terminal.Logs()[0].Follow(0, make(chan struct{}, 1))
		noFailure(t, err)
		defer output.Close()
		chunk, err := output.Read(t.Context(), 1024)
		noFailure(t, err)
		if string(chunk.Data) != "on the screen\r\n" {
			t.Errorf("its output is %q", chunk.Data)
		}
	})
}
