package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/berth-sh/berth/e2e/figures"
	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// sleeper is a new session in whose shell someone has typed a command.
type sleeper struct {
	Box
	shell *Shell
}

var sleeperChore = chore{command: "KEPT=yes; ls -d /workspace | cat", prints: "/workspace"}

func newSleeper(b *testing.B, s *Site, memoryMiB int) sleeper {
	request := NoCheckpoints() // so that its pause has all to store
	request.Limits.MemoryMiB = memoryMiB
	session := s.NewBox(b, request)
	sh := s.OpenShell(b, session.ID, "main")
	sh.Want(sleeperChore.command, sleeperChore.prints)
	sh.Expect(`\$ $`)
	return sleeper{session, sh}
}

// sleep returns the milliseconds of a pause, and the megabytes that it stored.
func (s sleeper) sleep(b *testing.B) (took, megabytes float64) {
	var paused *protocol.Session
	took = timed(func() { paused = s.Pause(b, s.ID) })[0]
	s.shell.AwaitState(protocol.StatePaused)
	return took, float64(paused.StoredBytes) / 1e6
}

// wake times a keystroke to its echo, checks that the shell is the same, and deletes the session.
func (s sleeper) wake(b *testing.B) ([]float64, []protocol.Step) {
	took := timed(func() {
		s.shell.Send("%")
		s.shell.Expect("%")
	})
	s.shell.Send("\b")
	s.shell.Want("echo $KEPT", "yes")
	s.shell.WantSameSocket()
	defer remove(b, s.Box)
	return took, startup(b, s.Box, "bucket")
}

// naps is the samples of sleepers of one size.
type naps struct {
	pause, stored []float64
	wake          starts
}

func (n *naps) side(b *testing.B, s *Site, memoryMiB int) func() []float64 {
	return func() []float64 {
		session := newSleeper(b, s, memoryMiB)
		took, megabytes := session.sleep(b)
		n.pause = append(n.pause, took)
		n.stored = append(n.stored, megabytes)
		n.wake.add(session.wake(b))
		return nil
	}
}

// dumpBare times a dump of a bare machine that has run a sleeper's command.
func dumpBare(b *testing.B, base *bareMachines, memoryMiB int) []float64 {
	machine := base.restore(b)
	defer base.remove(b, machine)
	base.run(b, machine, sleeperChore)
	dump := base.dump(b, machine)
	if dump.MemoryBytes != int64(memoryMiB)<<20 || dump.StoredBytes == 0 {
		b.Fatalf("a dump of %d MiB took %d bytes, and wrote %d", memoryMiB, dump.MemoryBytes, dump.StoredBytes)
	}
	return []float64{milliseconds(dump.Took)}
}

// createByRestore times a create alone, and deletes the session.
func createByRestore(b *testing.B, s *Site) []float64 {
	var session Box
	took := timed(func() { session = s.NewBox(b, protocol.CreateRequest{}) })
	startup(b, session, "restore")
	remove(b, session)
	return took
}

// BenchmarkSleep pauses and wakes shell sessions on microVMs in berth up.
// Each sample is a session's first pause, which can reuse nothing.
func BenchmarkSleep(b *testing.B) {
	const rounds, smallMiB, largeMiB = 5, 512, 4096
	useMicroVM(b)
	u := startUp(b, b.TempDir())
	for _, memoryMiB := range []int{smallMiB, largeMiB} {
		remove(b, u.NewBox(b, protocol.CreateRequest{Limits: protocol.Limits{MemoryMiB: memoryMiB}})) // boots the base
	}
	first := u.NewBox(b, protocol.CreateRequest{})
	base, usualMiB := bareBase(b, first), u.Session(b, first.ID).Limits.MemoryMiB
	remove(b, first)

	var usual, small, large naps
	samples := figures.Interleave(rounds,
		func() []float64 { return dumpBare(b, base, usualMiB) },
		func() []float64 { return createByRestore(b, u.Site) },
		usual.side(b, u.Site, usualMiB), small.side(b, u.Site, smallMiB), large.side(b, u.Site, largeMiB),
	)
	record(b,
		figures.Of("Pause of a shell session, until stored", "ms", usual.pause).
			Versus("dumping and compressing all its memory", samples[0]).AtMost(0.2),
		figures.Of("What that pause stores", "MB", usual.stored).Within(3),
		figures.Of("Pause with 4 GiB", "ms", large.pause).Versus("with 512 MiB", small.pause).AtMost(1.5),
		figures.Of("Wake with 4 GiB", "ms", large.wake.whole).Versus("with 512 MiB", small.wake.whole).AtMost(1.5),
		usual.wake.figure("Keystroke to echo on a sleeping session, on the same host").
			Versus("create by restore", samples[1]).AtMost(1.2),
	)
}

// cacheOfTemplatesOnly returns a cache folder that shares all with the usual one but its packs.
func cacheOfTemplatesOnly(b *testing.B) string {
	usual, err := os.UserCacheDir()
	Must(b, err)
	cache := b.TempDir()
	for _, folder := range []string{"sets-v1", "checked-v1", "trials-v1"} {
		if shared := filepath.Join(usual, "berth", folder); Failure(os.Stat(shared)) == nil {
			Must(b, os.Symlink(shared, filepath.Join(cache, folder)))
		}
	}
	return cache
}

// BenchmarkWakeElsewhere wakes sessions on a host that has their template, and must fetch the rest from S3.
func BenchmarkWakeElsewhere(b *testing.B) {
	const rounds = 5
	c := newCluster(b)
	s, _ := c.Gateway(b)
	first := c.VMHost(b, "first", "BERTH_CACHE="+cacheOfTemplatesOnly(b))
	var sleepers []sleeper
	for range rounds {
		session := newSleeper(b, s, 0)
		session.sleep(b)
		sleepers = append(sleepers, session)
	}
	first.Interrupt(b)
	c.VMHost(b, "second")
	createByRestore(b, s)

	var wakes starts
	samples := figures.Interleave(rounds,
		func() []float64 {
			next := sleepers[0]
			sleepers = sleepers[1:]
			return wakes.add(next.wake(b))
		},
		func() []float64 { return createByRestore(b, s) },
	)
	record(b, wakes.figure("Keystroke to echo on a sleeping session, on another host, from S3").
		Versus("create by restore", samples[1]).AtMost(2))
}

// BenchmarkThinkAndRun is an agent that pauses its session whenever it starts to think, beside one that never does.
// A machine counts as holding memory from the request that wakes it to the answer to its pause.
func BenchmarkThinkAndRun(b *testing.B) {
	const turns, thinking = 20, time.Second / 2
	u := startUp(b, b.TempDir())
	sleepy, wakeful := u.NewBox(b, NoCheckpoints()), u.NewBox(b, NoCheckpoints())
	u.Pause(b, sleepy.ID)
	var woken, awake, held []float64
	began := time.Now()
	for turn := 1; turn <= turns; turn++ {
		work := chore{command: "echo line >> notes; wc -l < notes", prints: strconv.Itoa(turn)}
		run := work.inSession(b, sleepy)[0]
		thought := time.After(thinking)
		pause := timed(func() { u.Pause(b, sleepy.ID) })[0]
		woken, awake, held = append(woken, run), append(awake, work.inSession(b, wakeful)...), append(held, run+pause)
		<-thought
	}
	var added []float64
	var share float64
	for turn, whole := 0, milliseconds(time.Since(began)); turn < turns; turn++ {
		added, share = append(added, woken[turn]-awake[turn]), share+100*held[turn]/whole
	}
	record(b,
		figures.Of("A turn of a think-and-run loop, asleep while it thinks", "ms", woken).Versus("never asleep", awake),
		figures.Of("The latency that sleep adds to a turn", "ms", added),
		figures.Of("How long the machine holds memory in a turn", "ms", held),
		figures.Of("That as a share of the loop, with 0.5 s of thinking a turn", "%", []float64{share}),
	)
}
