package e2e

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/e2e/figures"
	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// longestEcho types at an echoing terminal for as long as work takes, and returns the milliseconds of the slowest key.
func longestEcho(b *testing.B, terminal io.ReadWriter, work func() error) []float64 {
	const pace = 2 * time.Millisecond
	done := make(chan error, 1)
	go func() { done <- work() }()
	var longest float64
	for n := 0; ; n++ {
		key := string(rune('a' + n%26))
		longest = max(longest, timed(func() {
			Must(b, Failure(io.WriteString(terminal, key)))
			expect(b, terminal, key)
		})[0])
		select {
		case err := <-done:
			Must(b, err)
			return []float64{longest}
		case <-time.After(pace):
		}
	}
}

// stalls returns the slowest echo in each of several checkpoints that follow a change, and in as long a time with none.
// A named snapshot is the checkpoint, since that can be asked for. The change prints what verify must print in a copy.
func stalls(b *testing.B, session Box, rounds int, change, verify string) (during, without []float64) {
	terminal := thinTerminal(b, session, echoing)
	keystrokes(b, terminal)()
	var name, printed string
	checkpoint := func() error { return Failure(session.Client.CreateSnapshot(b.Context(), session.ID, name)) }
	// The first checkpoint has all to store, and is left out.
	name = session.ID + "-first"
	Must(b, checkpoint())
	for round := range rounds {
		result := session.Result(b, Job{Command: change + " && " + verify})
		WantEnding(b, result, protocol.StatusExited, 0)
		name, printed = fmt.Sprint(session.ID, "-", round), strings.TrimSpace(result.Stdout)
		began := time.Now()
		during = append(during, longestEcho(b, terminal, checkpoint)...)
		took := time.Since(began)
		without = append(without, longestEcho(b, terminal, func() error {
			time.Sleep(took)
			return nil
		})...)
	}
	copied := session.NewBox(b, protocol.CreateRequest{Snapshot: name})
	copied.Want(b, verify, printed)
	remove(b, copied)
	return during, without
}

// BenchmarkCheckpointStall measures how long a checkpoint keeps a person at a terminal waiting.
func BenchmarkCheckpointStall(b *testing.B) {
	b.Run("gVisor", func(b *testing.B) {
		UseDriver(b, GVisor)
		benchmarkStall(b)
	})
	b.Run("MicroVM", func(b *testing.B) {
		useMicroVM(b)
		benchmarkStall(b)
	})
}

func benchmarkStall(b *testing.B) {
	const quiet = "The slowest echo in as long a time with no checkpoint"
	u := startUp(b, b.TempDir())

	shell := u.NewBox(b, NoCheckpoints())
	u.OpenShell(b, shell.ID, "main").Want(sleeperChore.command, sleeperChore.prints)
	during, without := stalls(b, shell, roundsOr(15), "echo $RANDOM >>notes", "cksum notes")
	record(b,
		figures.Of("The longest stall of a checkpoint, for a shell", "ms", during).Within(100),
		figures.Of(quiet+", for a shell", "ms", without),
	)
	remove(b, shell)

	// These are 1,000 files of 1 MB, which neither compress nor repeat.
	large := u.NewBox(b, NoCheckpoints())
	for folder := range 10 {
		large.Want(b, fmt.Sprintf("mkdir %[1]d; head -c 100MB /dev/urandom | split -b 1MB - %[1]d/; sync", folder), "")
	}
	during, without = stalls(b, large, roundsOr(5),
		"head -c 1MB /dev/urandom | dd of=5/aa conv=notrunc bs=64k status=none", "cksum 5/aa 9/dv")
	figure := figures.Of("The longest stall of a checkpoint, for 1 GB of files of which 1 MB changed", "ms", during)
	if u.Session(b, large.ID).Driver == "qemu" {
		figure = figure.Within(1000)
	}
	record(b, figure, figures.Of(quiet+", for 1 GB of files", "ms", without))
}
