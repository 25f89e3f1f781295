package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/e2e/figures"
	"github.com/berth-sh/berth/e2e/floor"
	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// chore is a command, and what it prints.
type chore struct{ name, command, prints string }

var firstCommand = chore{command: "echo $((6 * 7))", prints: "42"}

func (c chore) inSession(b *testing.B, session Box) []float64 {
	return timed(func() { session.Want(b, c.command, c.prints) })
}

// check returns the milliseconds that the chore took in a bare machine.
func (c chore) check(b *testing.B, result floor.Result) float64 {
	if strings.TrimSpace(result.Output) != c.prints {
		b.Fatalf("in a bare machine %s printed %q, want %q", c.command, result.Output, c.prints)
	}
	return milliseconds(result.Took)
}

// afterCreate times a create and the chore together, and then deletes the session.
func (c chore) afterCreate(b *testing.B, s *Site, source string) ([]float64, []protocol.Step) {
	var session Box
	took := timed(func() {
		session = s.NewBox(b, protocol.CreateRequest{})
		c.inSession(b, session)
	})
	defer remove(b, session)
	return took, startup(b, session, source)
}

// starts is the samples of something that starts a machine, and of each step that the host has timed in it.
type starts struct {
	whole, rest []float64
	names       []string // in the order of the steps
	steps       map[string][]float64
}

// add notes one sample, and returns it.
func (s *starts) add(took []float64, steps []protocol.Step) []float64 {
	if s.steps == nil {
		s.steps = map[string][]float64{}
	}
	rest := took[0]
	for _, step := range steps {
		if s.steps[step.Name] == nil {
			s.names = append(s.names, step.Name)
		}
		s.steps[step.Name] = append(s.steps[step.Name], 1000*step.Seconds)
		rest -= 1000 * step.Seconds
	}
	s.whole = append(s.whole, took[0])
	s.rest = append(s.rest, rest)
	return took
}

// figure has the median of each step in its name. The rest is the requests' way, and the command or the echo.
func (s *starts) figure(name string) figures.Figure {
	var parts string
	for _, step := range s.names {
		parts += fmt.Sprintf("%s %.1f, ", step, figures.Summarise(s.steps[step]).P50)
	}
	return figures.Of(fmt.Sprintf("%s (%srest %.1f)", name, parts, figures.Summarise(s.rest).P50), "ms", s.whole)
}

// startup returns the steps of the session's last start, which must have been from the source.
func startup(t testing.TB, b Box, source string) []protocol.Step {
	t.Helper()
	startup := b.Session(t, b.ID).Startup
	if startup.Source != source {
		t.Fatalf("the machine came from %q, want %q", startup.Source, source)
	}
	return startup.Steps
}

func remove(t testing.TB, b Box) {
	t.Helper()
	Must(t, b.Client.DeleteSession(Bounded(t), b.ID))
}

// pooledUp is a berth up with a pool.
type pooledUp struct {
	*Up
	made int // machines that its pools have been seen to get
}

func startPooledUp(b *testing.B, data string) *pooledUp {
	u := &pooledUp{Up: startUp(b, data, "BERTH_POOL_SIZE=1", "BERTH_LOG_LEVEL=debug")}
	u.awaitRefill(b)
	return u
}

// awaitRefill follows every create, so that the refill slows no other measurement.
func (u *pooledUp) awaitRefill(b *testing.B) {
	u.made++
	Eventually(b, "the pool is refilled", func() bool {
		return strings.Count(u.Log.String(), "a machine waits in the pool") >= u.made
	})
}

// BenchmarkCreate times a create of a microVM with its first command.
func BenchmarkCreate(b *testing.B) {
	const rounds, roundsPerBoot = 10, 5
	useMicroVM(b)
	pooled, plain := startPooledUp(b, b.TempDir()), startUp(b, b.TempDir())
	running := pooled.NewBox(b, protocol.CreateRequest{})
	pooled.awaitRefill(b)
	base := bareBase(b, running)
	bareRestore := func() []float64 {
		bare := base.restore(b)
		defer base.remove(b, bare)
		return []float64{milliseconds(bare.Took) + base.run(b, bare, firstCommand)}
	}
	// The first of each loads the base, or the command's code.
	bareRestore()
	firstCommand.afterCreate(b, plain.Site, "restore")
	firstCommand.inSession(b, running)

	var fromPool, byRestore starts
	samples := figures.Interleave(rounds,
		func() []float64 {
			defer pooled.awaitRefill(b)
			return fromPool.add(firstCommand.afterCreate(b, pooled.Site, "pool"))
		},
		func() []float64 { return firstCommand.inSession(b, running) },
		func() []float64 { return byRestore.add(firstCommand.afterCreate(b, plain.Site, "restore")) },
		bareRestore,
		figures.Every(roundsPerBoot, func() []float64 {
			boot, commands := afterBoot(b, base, firstCommand)
			return []float64{boot + commands[0]}
		}),
	)
	restored := byRestore.figure("Create to first command's result, by restore")
	record(b,
		fromPool.figure("Create to first command's result, from the pool").
			Versus("that command in a running session", samples[1]).AtMost(2),
		restored.Versus("a bare restore and the command", samples[3]).AtMost(1.3),
		restored.Versus("a bare boot and the command", samples[4]).AtMost(1.0/15),
	)
}

// anonymousMiB returns all of a process's anonymous memory, and the part of it that is executable.
func anonymousMiB(b *testing.B, pid int) (all, code float64) {
	mappings, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps", pid))
	Must(b, err)
	for _, mapping := range regexp.MustCompile(`(?ms)^[0-9a-f]+-[0-9a-f]+ ..(.). .*?^Anonymous: +(\d+)`).
		FindAllSubmatch(mappings, -1) {
		kib, _ := strconv.ParseFloat(string(mapping[2]), 64)
		if all += kib / 1024; mapping[1][0] == 'x' {
			code += kib / 1024
		}
	}
	return all, code
}

// BenchmarkIdleMemory counts anonymous memory, which is what no other machine can share. A session
// has its VMM's and a part of what berth up grows by. A bare machine's agent has never been woken.
func BenchmarkIdleMemory(b *testing.B) {
	const count, settling = 3, 5 * time.Second
	useMicroVM(b)
	u := startUp(b, b.TempDir())
	first := u.NewBox(b, protocol.CreateRequest{})
	base := bareBase(b, first)
	remove(b, first)
	before := statusMiB(b, u.Cmd.Process.Pid, "RssAnon")
	var machines []floor.Machine
	var sessions []Box
	for range count {
		machines = append(machines, base.restore(b))
		sessions = append(sessions, u.NewBox(b, protocol.CreateRequest{}))
	}
	time.Sleep(settling)

	var awake, bare, awakeData, bareData []float64
	share := max(0, statusMiB(b, u.Cmd.Process.Pid, "RssAnon")-before) / count
	for _, pid := range u.Machines() {
		all, code := anonymousMiB(b, pid)
		awake, awakeData = append(awake, all+share), append(awakeData, all-code+share)
	}
	if len(awake) != count {
		b.Fatalf("%d sessions have %d machines", count, len(awake))
	}
	for _, machine := range machines {
		all, code := anonymousMiB(b, machine.PID)
		bare, bareData = append(bare, all), append(bareData, all-code)
	}
	for i, machine := range machines {
		base.run(b, machine, firstCommand)
		firstCommand.inSession(b, sessions[i])
	}
	record(b,
		figures.Of("An awake, idle session", "MiB", awake).Versus("the bare VMM's private memory", bare).
			ExceedsByAtMost(8),
		figures.Of("The same, less the code that an emulator has translated", "MiB", awakeData).
			Versus("the bare VMM's, less that", bareData).ExceedsByAtMost(8),
	)
}
