package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/berth-sh/berth/e2e/figures"
	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
)

// noRuntime stands in the report for sessions that have no machine. Their base is still that of emulated QEMU.
const noRuntime = "none"

// startUnisolated is [start] for a berth up or vmhost that runs its agents as plain processes.
func startUnisolated(b *testing.B, args ...string) *Daemon {
	cmd := Berth(b, args...)
	cmd.Path = benchProgram(b, "unisolated-berth")
	d := launchCommand(b, cmd)
	d.ShowLogOnFailure(b)
	b.Cleanup(d.Kill)
	return d
}

// unisolatedUp is [startUp] without machines.
func unisolatedUp(b *testing.B) *Site {
	data := b.TempDir()
	sow(b, data)
	d := startUnisolated(b, "up", "--data", data)
	return NewSite(b, "http://"+d.Await(b, `ready address=(\S+)\s`), data)
}

// BenchmarkRelayEcho times a keystroke through all of Berth but the machine, and through ttyd.
func BenchmarkRelayEcho(b *testing.B) {
	UseDriver(b, EmulatedQEMU)
	c := newCluster(b)
	gateway, _ := c.Gateway(b)
	c.Start = func(_ testing.TB, args ...string) *Daemon { return startUnisolated(b, args...) }
	c.VMHost(b, "host")
	together := unisolatedUp(b).NewBox(b, protocol.CreateRequest{})
	apart := gateway.NewBox(b, protocol.CreateRequest{})
	samples := figures.Interleave(12,
		keystrokes(b, ttydTerminal(b, servers.TTYD(b), echoing)),
		keystrokes(b, thinTerminal(b, together, echoing)),
		keystrokes(b, thinTerminal(b, apart, echoing)),
	)
	recordOn(b, noRuntime,
		figures.Of("Keystroke echo, relay alone, in berth up", "ms", samples[1]).Versus("ttyd", samples[0]).AtMost(1.5),
		figures.Of("Keystroke echo, relay alone, separate processes", "ms", samples[2]).Versus("ttyd", samples[0]).
			AtMost(2.5),
	)
}

// BenchmarkRelayThroughput times output through a terminal of berth up without its machine, and through ttyd.
// Output longer than the log is folded into the screen as it is trimmed, so that is a figure of its own.
func BenchmarkRelayThroughput(b *testing.B) {
	UseDriver(b, EmulatedQEMU)
	ttyd, session := servers.TTYD(b), unisolatedUp(b).NewBox(b, protocol.CreateRequest{})
	kept := session.Session(b, session.ID).Limits.OutputBytes
	for _, kind := range []struct {
		name  string
		print func(b *testing.B, size int) (command string, output []byte)
	}{{"seq", printNumbers}, {"long lines", printLongLines}} {
		compare := func(name string, rounds, size int) figures.Figure {
			command, output := kind.print(b, size)
			command = "stty -echo; printf .; read; " + command + "; read"
			samples := figures.Interleave(rounds,
				func() []float64 { return terminalRate(b, thinTerminal(b, session, command), output) },
				func() []float64 { return terminalRate(b, ttydTerminal(b, ttyd, command), output) },
			)
			return figures.Of("Terminal throughput, relay alone, "+name, "MiB/s", samples[0]).Versus("ttyd", samples[1])
		}
		recordOn(b, noRuntime, compare(kind.name, 7, kept/2).AtLeast(1), compare(kind.name+", 3× the log", 3, 3*kept))
	}
}

// terminalRate lets a terminal's command begin, and times it to the last byte of its output.
func terminalRate(b *testing.B, terminal *thinSocket, output []byte) []float64 {
	defer terminal.hangUp()
	expect(b, terminal, ".")
	defer func() { Must(b, Failure(terminal.Write([]byte("\n")))) }()
	return rate(len(output), func() {
		Must(b, Failure(terminal.Write([]byte("\n"))))
		receiveAll(b, terminal, output)
	})
}

func printNumbers(_ *testing.B, size int) (command string, output []byte) {
	var last int64
	for len(output) < size {
		last++
		output = append(strconv.AppendInt(output, last, 10), "\r\n"...)
	}
	return fmt.Sprint("seq ", last), output
}

func printLongLines(b *testing.B, size int) (command string, output []byte) {
	var text []byte
	for len(text) < size {
		text = append(append(text, bytes.Repeat(fmt.Appendf(nil, "%9d ", len(text)), 100)...), '\n')
	}
	path := filepath.Join(b.TempDir(), "lines")
	Must(b, os.WriteFile(path, text, 0o600))
	return "cat " + path, bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))
}
