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
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/floor"
)

// chore is a command, and what it prints.
type chore struct{ name, command, prints string }

var firstCommand = chore{command: "echo $((6 * 7))", prints: "42"}

func (c chore) inSession(b *testing.B, session box) []float64 {
	return timed(func() { session.want(b, c.command, c.prints) })
}

func (c chore) inBare(b *testing.B, guest *floor.Guest) []float64 {
	return timed(func() {
		output, err := guest.Run(bounded(b), c.command)
		if must(b, err); strings.TrimSpace(output) != c.prints {
			b.Fatalf("in a bare machine %s printed %q, want %q", c.command, output, c.prints)
		}
	})
}

// afterCreate times a create and the chore together, and then deletes the session.
func (c chore) afterCreate(b *testing.B, s *site, source string) []float64 {
	var session box
	took := timed(func() {
		session = s.newBox(b, protocol.CreateRequest{})
		c.inSession(b, session)
	})
	session.startup(b, source)
	session.remove(b)
	return took
}

// afterBoot returns the milliseconds until a bare machine's agent answers, and then those of each chore.
func afterBoot(b *testing.B, base *floor.Base, chores ...chore) (boot float64, commands []float64) {
	must(b, base.Boot(bounded(b), func(guest *floor.Guest, took time.Duration) {
		boot = milliseconds(took)
		for _, c := range chores {
			commands = append(commands, c.inBare(b, guest)...)
		}
	}))
	return boot, commands
}

// startup returns the steps of the session's last start, which must have been from the source.
func (b box) startup(t testing.TB, source string) []protocol.Step {
	t.Helper()
	startup := b.session(t, b.id).Startup
	if startup.Source != source {
		t.Fatalf("the machine came from %q, want %q", startup.Source, source)
	}
	return startup.Steps
}

func (b box) remove(t testing.TB) {
	t.Helper()
	must(t, b.client.DeleteSession(bounded(t), b.id))
}

// bareBase returns the base of a session of a berth up, for bare machines.
func bareBase(b *testing.B, session box) *floor.Base {
	base, err := floor.Open(b.Context(), session.data, session.session(b, session.id), b.TempDir())
	must(b, err)
	report.Driver = base.Platform()
	return base
}

// pooledUp is a berth up with a pool.
type pooledUp struct {
	*up
	made int // machines that its pools have been seen to get
}

func startPooledUp(b *testing.B, data string) *pooledUp {
	u := &pooledUp{up: startUp(b, data, "BERTH_POOL_SIZE=1", "BERTH_LOG_LEVEL=debug")}
	u.awaitRefill(b)
	return u
}

// awaitRefill follows every create, so that the refill slows no other measurement.
func (u *pooledUp) awaitRefill(b *testing.B) {
	u.made++
	eventually(b, "the pool is refilled", func() bool { return strings.Count(u.log.String(), "a machine waits in the pool") >= u.made })
}

// BenchmarkCreate times a create with its first command.
func BenchmarkCreate(b *testing.B) {
	const rounds, roundsPerBoot = 10, 5
	pooled, plain := startPooledUp(b, b.TempDir()), startUp(b, b.TempDir())
	running := pooled.newBox(b, protocol.CreateRequest{})
	pooled.awaitRefill(b)
	base := bareBase(b, running)
	bareRestore := func() []float64 {
		var bare *floor.Machine
		took := timed(func() {
			var err error
			bare, err = base.Restore(bounded(b))
			must(b, err)
			guest, err := bare.Guest(bounded(b))
			must(b, err)
			firstCommand.inBare(b, guest)
		})
		must(b, bare.Close())
		return took
	}
	// The first of each loads the base, or the command's code.
	bareRestore()
	firstCommand.afterCreate(b, plain.site, "restore")
	firstCommand.inSession(b, running)

	round := 0
	samples := figures.Interleave(rounds,
		func() []float64 {
			defer pooled.awaitRefill(b)
			return firstCommand.afterCreate(b, pooled.site, "pool")
		},
		func() []float64 { return firstCommand.inSession(b, running) },
		func() []float64 { return firstCommand.afterCreate(b, plain.site, "restore") },
		bareRestore,
		func() []float64 {
			if round++; round%roundsPerBoot != 0 {
				return nil
			}
			boot, commands := afterBoot(b, base, firstCommand)
			return []float64{boot + commands[0]}
		},
	)
	restored := figures.Of("Create to first command's result, by restore", "ms", samples[2])
	record(b,
		figures.Of("Create to first command's result, from the pool", "ms", samples[0]).Versus("that command in a running session", samples[1]).AtMost(2),
		restored.Versus("a bare restore and the command", samples[3]).AtMost(1.3),
		restored.Versus("a bare boot and the command", samples[4]).AtMost(1.0/15),
	)
}

// anonymousMiB returns all of a process's anonymous memory, and the part of it that is executable.
func anonymousMiB(b *testing.B, pid int) (all, code float64) {
	mappings, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps", pid))
	must(b, err)
	for _, mapping := range regexp.MustCompile(`(?ms)^[0-9a-f]+-[0-9a-f]+ ..(.). .*?^Anonymous: +(\d+)`).FindAllSubmatch(mappings, -1) {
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
	u := startUp(b, b.TempDir())
	first := u.newBox(b, protocol.CreateRequest{})
	base := bareBase(b, first)
	first.remove(b)
	before := statusMiB(b, u.cmd.Process.Pid, "RssAnon")
	var machines []*floor.Machine
	var sessions []box
	for range count {
		machine, err := base.Restore(bounded(b))
		must(b, err)
		defer machine.Close()
		machines, sessions = append(machines, machine), append(sessions, u.newBox(b, protocol.CreateRequest{}))
	}
	time.Sleep(settling)

	var awake, bare, awakeData, bareData []float64
	share := max(0, statusMiB(b, u.cmd.Process.Pid, "RssAnon")-before) / count
	for _, pid := range u.machines() {
		all, code := anonymousMiB(b, pid)
		awake, awakeData = append(awake, all+share), append(awakeData, all-code+share)
	}
	if len(awake) != count {
		b.Fatalf("%d sessions have %d machines", count, len(awake))
	}
	for _, machine := range machines {
		all, code := anonymousMiB(b, machine.Pid())
		bare, bareData = append(bare, all), append(bareData, all-code)
	}
	for i, machine := range machines {
		guest, err := machine.Guest(bounded(b))
		must(b, err)
		firstCommand.inBare(b, guest)
		firstCommand.inSession(b, sessions[i])
	}
	record(b,
		figures.Of("An awake, idle session", "MiB", awake).Versus("the bare VMM's private memory", bare).ExceedsByAtMost(8),
		figures.Of("The same, less the code that an emulator has translated", "MiB", awakeData).Versus("the bare VMM's, less that", bareData).ExceedsByAtMost(8),
	)
}
