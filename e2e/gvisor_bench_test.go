package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/e2e/figures"
	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// roundsOr returns the usual number of rounds, or under -short enough to see that a benchmark works.
func roundsOr(usual int) int {
	if testing.Short() {
		return 1
	}
	return usual
}

// BenchmarkGvisorWork times programs in a session on gVisor, in an emulated session of the same host, template and
// size, and in a bare sandbox. All three are running already, and have run each program once. A session's time is from
// the request to the result, and the sandbox's from writing the command to reading its output.
func BenchmarkGvisorWork(b *testing.B) {
	const roundsPerEmulated = 7
	UseDriver(b, GVisor)
	u := startUp(b, b.TempDir(), "BERTH_DRIVER=auto", "BERTH_ACCELERATOR=emulated")
	buildPandas(b, u.Site)
	compareWork := func(template string, chores ...chore) {
		bare, _ := newBareRunsc(b, u, template).restore(b)
		defer bare.remove(b)
		session := u.NewBox(b, protocol.CreateRequest{Template: template, Isolation: protocol.IsolationGVisor})
		defer remove(b, session)
		emulated := u.NewBox(b, protocol.CreateRequest{Template: template, Isolation: protocol.IsolationMicroVM})
		defer remove(b, emulated)
		if accelerator := u.Session(b, emulated.ID).Accelerator; accelerator != "emulated" {
			b.Fatalf("the microVM has the accelerator %q", accelerator)
		}
		for _, c := range chores {
			c.inSession(b, emulated)
			c.inSession(b, session)
			bare.run(b, c)
			samples := figures.Interleave(roundsOr(2*roundsPerEmulated),
				func() []float64 { return c.inSession(b, session) },
				func() []float64 { return bare.run(b, c) },
				figures.Every(roundsPerEmulated, func() []float64 { return c.inSession(b, emulated) }),
			)
			work := figures.Of(c.name, "ms", samples[0])
			record(b,
				work.Versus("an emulated session", samples[2]).FasterByAtLeast(6),
				work.Versus("bare runsc", samples[1]).AtMost(1.15),
			)
		}
	}
	compareWork("default", compileChore, nodeChore)
	compareWork("pandas", pandasChore)
}

// BenchmarkGvisorCreate times a create with its first command. That starts a bash, which a bare restore does not,
// so a last figure with no target gives the bare sandbox the same to do.
func BenchmarkGvisorCreate(b *testing.B) {
	UseDriver(b, GVisor)
	pooled, plain := startPooledUp(b, b.TempDir()), startUp(b, b.TempDir())
	runsc := newBareRunsc(b, plain, "default")
	running := pooled.NewBox(b, protocol.CreateRequest{})
	pooled.awaitRefill(b)
	firstCommand.inSession(b, running)

	var fromPool, byRestore starts
	var withCommand []float64
	samples := figures.Interleave(roundsOr(21),
		func() []float64 {
			defer pooled.awaitRefill(b)
			return fromPool.add(firstCommand.afterCreate(b, pooled.Site, "pool"))
		},
		func() []float64 { return firstCommand.inSession(b, running) },
		func() []float64 { return byRestore.add(firstCommand.afterCreate(b, plain.Site, "restore")) },
		func() []float64 {
			bare, took := runsc.restore(b)
			defer bare.remove(b)
			withCommand = append(withCommand, took[0]+bare.run(b, firstCommand)[0])
			return took
		},
	)
	record(b,
		fromPool.figure("Create to first command's result, from the pool").
			Versus("that command in a running session", samples[1]).AtMost(1.5),
		byRestore.figure("Create to first command's result, by restore").
			Versus("a bare restore", samples[3]).AtMost(1.3),
		figures.Of("The same", "ms", samples[2]).Versus("a bare restore, and then that command", withCommand),
	)
}

// BenchmarkGvisorSleep pauses and wakes shell sessions on the host that has them.
// Each sample is a session's first pause, which can reuse nothing but its base.
func BenchmarkGvisorSleep(b *testing.B) {
	UseDriver(b, GVisor)
	u := startUp(b, b.TempDir())
	runsc := newBareRunsc(b, u, "default")
	var shells naps
	samples := figures.Interleave(roundsOr(15),
		shells.side(b, u.Site, 0),
		func() []float64 {
			bare, took := runsc.restore(b)
			bare.remove(b)
			return took
		},
	)
	record(b,
		shells.wake.figure("Keystroke to echo on a sleeping session").Versus("a bare restore", samples[1]).AtMost(1.3),
		figures.Of("Pause of a shell session, until stored", "ms", shells.pause),
		figures.Of("What that pause stores", "MB", shells.stored).Within(0.5),
	)
}

// BenchmarkGvisorIdleMemory counts the proportional memory (PSS) of several sessions and as many bare sandboxes, all
// restored and running at once, each with a shell that has run a command. A sandbox has all of its processes on the
// host. A session also has its keeper, and its part of what the anonymous memory of berth up has grown by.
func BenchmarkGvisorIdleMemory(b *testing.B) {
	const count, settling = 8, 5 * time.Second
	UseDriver(b, GVisor)
	u := startUp(b, b.TempDir())
	runsc := newBareRunsc(b, u, "default")
	// Memory that a first start has freed would hide the growth.
	u.Interrupt(b)
	u = startUp(b, u.Data)
	before := statusMiB(b, u.Cmd.Process.Pid, "RssAnon")
	var sandboxes []*bareSandbox
	var sessions []sleeper
	for range count {
		sandbox, _ := runsc.restore(b)
		sandbox.run(b, firstCommand)
		sandboxes = append(sandboxes, sandbox)
		sessions = append(sessions, newSleeper(b, u.Site, 0))
	}
	time.Sleep(settling)

	WantMachines(b, count, u.Daemon)
	share := max(0, statusMiB(b, u.Cmd.Process.Pid, "RssAnon")-before) / count
	var awake, keepers, bare []float64
	for i, keeper := range u.Machines() {
		awake = append(awake, sandboxMiB(b, withDescendants(keeper))+share)
		keepers = append(keepers, proportionalMiB(b, keeper))
		bare = append(bare, sandboxMiB(b, sandboxes[i].processes()))
	}
	for i := range count {
		sandboxes[i].run(b, firstCommand)
		sessions[i].shell.Want("echo $KEPT", "yes")
	}
	name := fmt.Sprintf("An awake, idle session (keeper %.1f, vmhost %.1f)", figures.Summarise(keepers).P50, share)
	record(b, figures.Of(name, "MiB", awake).Versus("bare runsc", bare).ExceedsByAtMost(8))
}

var parentPID = regexp.MustCompile(`(?m)^PPid:\t(\d+)`)

// withDescendants reads the table of processes once, since a sandbox has dozens.
func withDescendants(pids ...int) []int {
	children := map[int][]int{}
	for _, pid := range allProcesses() {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if found := parentPID.FindSubmatch(status); found != nil {
			parent, _ := strconv.Atoi(string(found[1]))
			children[parent] = append(children[parent], pid)
		}
	}
	for i := 0; i < len(pids); i++ {
		pids = append(pids, children[pids[i]]...)
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}

func allProcesses() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// sandboxMiB fails unless the processes have the one that holds most of a sandbox's memory.
func sandboxMiB(b *testing.B, pids []int) float64 {
	if !slices.ContainsFunc(pids, func(pid int) bool { return programOf(pid) == "runsc-sandbox" }) {
		b.Fatalf("none of the processes %v is gVisor's kernel", pids)
	}
	return proportionalMiB(b, pids...)
}

var proportionalKiB = regexp.MustCompile(`(?m)^Pss: +(\d+)`)

// proportionalMiB counts each address space once: the threads that run a guest's program are processes to the host.
func proportionalMiB(b *testing.B, pids ...int) (sum float64) {
	for i, pid := range pids {
		if !Alive(pid) || slices.ContainsFunc(pids[:i], func(other int) bool { return shareMemory(b, pid, other) }) {
			continue
		}
		rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		Must(b, err)
		kib, err := strconv.ParseFloat(string(proportionalKiB.FindSubmatch(rollup)[1]), 64)
		Must(b, err)
		sum += kib / 1024
	}
	return sum
}

func shareMemory(b *testing.B, pid, other int) bool {
	const kcmpVM = 1
	order, _, errno := unix.Syscall(unix.SYS_KCMP, uintptr(pid), uintptr(other), kcmpVM)
	if errno != 0 {
		b.Fatalf("compare the processes %d and %d: %v", pid, other, errno)
	}
	return order == 0
}
