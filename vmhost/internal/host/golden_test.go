//go:build linux

package host

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/cellreport"
	"github.com/berth-sh/berth/vmhost/internal/golden"
	"github.com/berth-sh/berth/vmhost/internal/mask"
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

func TestGoldenCellsAndContexts(t *testing.T) {
	golden.Each(t, func(t *testing.T, g golden.Bucket) {
		s, err := goldenHost(t, g).Open(t.Context(), adminOf(golden.Tenant), g.Parent, protocol.AccessOwn)
		noFailure(t, err)
		defer s.Close()
		contexts, err := s.Processes.Contexts(t.Context())
		noFailure(t, err)
		if g.Version == 1 && len(contexts) == 0 { // it had no cells
			return
		}
		if len(contexts) != 1 || contexts[0].Name != "work" || contexts[0].Language != protocol.Bash ||
			contexts[0].Cwd != "/tmp" {
			t.Errorf("the contexts are %+v", contexts)
		}

		cell, err := s.Processes.FindCell(t.Context(), "sum", 0)
		noFailure(t, err)
		output, err := cell.Logs()[0].Follow(0, make(chan struct{}, 1))
		noFailure(t, err)
		defer output.Close()
		chunk, err := output.Read(t.Context(), 1024)
		noFailure(t, err)
		var told strings.Builder
		noMasks := func() mask.Set { return mask.Set{} }
		events := cellreport.NewReader(cell.CellRecord(), noMasks, func(event protocol.CellEvent) error {
			told.WriteString(event.Text)
			if event.Error != nil {
				told.WriteString(event.Error.Report())
			}
			if event.Type == protocol.CellEventEnd {
				last := event.Cell
				fmt.Fprint(&told, ", ", last.Status, " in ", last.Context, " as ", last.ExecutionCount)
			}
			return nil
		})
		noFailure(t, events.Write(0, chunk.Data))
		noFailure(t, events.End(cell.CellRecord(), 0))
		if told.String() != "42\nExitStatus: 3, error in work as 1" {
			t.Errorf("the cell reads as %q", &told)
		}
	})
}
