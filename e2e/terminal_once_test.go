package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// cutGuestLink shuts down the VMM's end of the link of the daemon's machine, and reports whether there was one.
func cutGuestLink(t testing.TB, host *Daemon) (cut bool) {
	t.Helper()
	for _, pid := range host.Machines() {
		process, err := unix.PidfdOpen(pid, 0)
		if errors.Is(err, unix.ESRCH) {
			continue
		}
		Must(t, err)
		paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, path := range paths {
			if target, _ := os.Readlink(path); !strings.HasPrefix(target, "socket:") {
				continue
			}
			number, _ := strconv.Atoi(filepath.Base(path))
			fd, err := unix.PidfdGetfd(process, number, 0)
			if errors.Is(err, unix.EBADF) || errors.Is(err, unix.ESRCH) {
				continue
			}
			if err != nil {
				t.Fatalf("cutting the guest link needs pidfd_getfd on the VMM: %v", err)
			}
			name, _ := unix.Getsockname(fd)
			_, unconnected := unix.Getpeername(fd)
			address, ok := name.(*unix.SockaddrUnix)
			if ok && unconnected == nil && filepath.Base(address.Name) == "link.sock" {
				cut = unix.Shutdown(fd, unix.SHUT_RDWR) == nil || cut
			}
			_ = unix.Close(fd)
		}
		_ = unix.Close(process)
	}
	return cut
}

// echoFlow feeds numbered bytes to a process that gives them back on each of its streams.
type echoFlow struct {
	attachment *client.Attachment
	streams    int64
	// types slows the flow to keystrokes before it fills the process's queue. Input
	// that waits behind a full queue wakes no session, and this flow's must.
	types   bool
	written atomic.Int64
	echoed  atomic.Int64 // over all streams
}

func (f *echoFlow) feed(ctx context.Context, random *rand.Rand, gate *sync.RWMutex) error {
	for ctx.Err() == nil {
		chunk := NumberedBytes(f.written.Load(), 1+random.IntN(1<<random.IntN(16)))
		if f.types && f.written.Load()-f.echoed.Load() > protocol.InputWindow {
			time.Sleep(10 * time.Millisecond)
			chunk = chunk[:1]
		}
		gate.RLock()
		_, err := f.attachment.Write(chunk)
		f.written.Add(int64(len(chunk)))
		gate.RUnlock()
		if err != nil {
			return err
		}
	}
	return nil
}

// check reads until the exit.
func (f *echoFlow) check(ctx context.Context) error {
	reached := map[protocol.Stream]int64{}
	for {
		event, err := f.attachment.Next(ctx)
		switch {
		case err != nil:
			return err
		case event.Kind == client.EventGap:
			return fmt.Errorf("a gap of %d bytes", event.Missed)
		case event.Kind == client.EventExit && f.echoed.Load() != f.streams*f.written.Load():
			return fmt.Errorf("%d bytes went in and %v came out", f.written.Load(), reached)
		case event.Kind == client.EventExit:
			return nil
		case !bytes.Equal(event.Data, NumberedBytes(reached[event.Stream], len(event.Data))):
			return fmt.Errorf("%s of %s is wrong after byte %d: %.200q", event.Stream, f.attachment.Process().ID,
				reached[event.Stream], event.Data)
		}
		reached[event.Stream] += int64(len(event.Data))
		f.echoed.Add(int64(len(event.Data)))
	}
}

func (f *echoFlow) drained() bool { return f.echoed.Load() >= f.streams*f.written.Load() }

// everyByteOnce makes faults, each kind as often as the others, while data flows through the host's only session.
// Each cut moves the client to the next gateway.
func everyByteOnce(t *testing.T, host *Daemon, id string, rounds int, gateways ...*Site) {
	seed := rand.Uint64()
	if text := os.Getenv("BERTH_TEST_SEED"); text != "" {
		var err error
		seed, err = strconv.ParseUint(strings.TrimSpace(text), 10, 64)
		Must(t, err)
	}
	t.Logf("BERTH_TEST_SEED=%d", seed)
	random, s := rand.New(rand.NewPCG(seed, 0)), gateways[0]
	network := NewSocketProxy(t, s, Patience)
	socket := Connect(t, network.Client, id)
	window := func() client.AttachOptions { return client.AttachOptions{Window: 4 << 10 << random.IntN(8)} }
	terminal := StartOn(t, socket, InTerminal("raw", "stty raw -echo; echo ready; exec cat"), window())
	terminal.Expect("ready\n")
	command := StartOn(t, socket, protocol.ProcessRequest{ID: "pipes", Command: "exec tee /dev/stderr", Stdin: true},
		window())
	flows := []*echoFlow{
		{attachment: terminal.Attachment, streams: 1, types: true}, {attachment: command.Attachment, streams: 2},
	}

	failed, fail := context.WithCancelCause(t.Context())
	feeding, stopFeeding := context.WithCancel(failed)
	var gate sync.RWMutex
	var feeders, checkers sync.WaitGroup
	defer func() {
		fail(nil)
		stopFeeding()
		_ = socket.Close()
		feeders.Wait()
		checkers.Wait()
	}()
	report := func(err error) {
		if err != nil {
			fail(err)
		}
	}
	for i, f := range flows {
		feeders.Go(func() { report(f.feed(feeding, rand.New(rand.NewPCG(seed, uint64(i+1))), &gate)) })
		checkers.Go(func() { report(f.check(failed)) })
	}
	await := func(what string, condition func() bool) {
		t.Helper()
		Eventually(t, what, func() bool { return failed.Err() != nil || condition() })
		Must(t, context.Cause(failed))
	}

	awake := func() {
		t.Helper()
		before := flows[0].written.Load()
		await("new input has come back", func() bool { return flows[0].echoed.Load() > before })
	}

	cuts := 0
	cutSocket := func() {
		cuts++
		network.Route(gateways[cuts%len(gateways)])
	}
	pause := func() {
		// A pause that is slow gives way to the input that waits for it.
		if _, err := s.Client.PauseSession(Bounded(t), id); !errors.Is(err, protocol.ErrInterrupted) {
			report(err)
		}
	}
	cutLink := func() { await("the guest link is cut", func() bool { return cutGuestLink(t, host) }) }
	if s.Session(t, id).Isolation == protocol.IsolationGVisor {
		// Its link is two pipes, which only the host can leave and take up again. It does so for a snapshot.
		cutLink = func() {
			awake()
			snapshot, err := s.Client.CreateSnapshot(Bounded(t), id, "")
			Must(t, err)
			Must(t, s.Client.DeleteSnapshot(Bounded(t), snapshot.Name))
		}
	}
	faults := []func(){
		cutSocket,
		pause,
		cutLink,
		func() { // a cut in the middle of a pause or the wake after it
			var pausing sync.WaitGroup
			defer pausing.Wait()
			_, changed := socket.Status()
			pausing.Go(pause)
			select {
			case <-changed:
			case <-Bounded(t).Done():
			}
			cutSocket()
		},
		func() { // with no more input, so that the gateway parks the socket
			awake()
			gate.Lock()
			defer gate.Unlock()
			pause()
		},
	}
	for range rounds {
		for _, fault := range random.Perm(len(faults)) {
			f := flows[random.IntN(len(flows))]
			goal := f.echoed.Load() + int64(random.IntN(4)*random.IntN(50_000))
			await("data flows", func() bool { return f.echoed.Load() >= goal })
			faults[fault]()
		}
	}
	awake()
	stopFeeding()
	feeders.Wait()
	await("all input has come back", func() bool { return flows[0].drained() && flows[1].drained() })
	Must(t, terminal.Attachment.Signal(Bounded(t), "TERM"))
	Must(t, command.Attachment.CloseInput())
	checkers.Wait()
	Must(t, context.Cause(failed))
	status, _ := socket.Status()
	t.Logf("%d and %d bytes came back across %d reconnects", flows[0].echoed.Load(), flows[1].echoed.Load(),
		status.Reconnects)
	if status.Reconnects == 0 || flows[0].echoed.Load() == 0 || flows[1].echoed.Load() == 0 {
		t.Error("the faults or the data did not reach the socket")
	}
}

func TestEveryByteOnce(t *testing.T) {
	u := sharedUp(t)
	everyByteOnce(t, u.Daemon, u.Create(t, protocol.CreateRequest{}), 3, u.Site)
}

func TestEveryByteOnceThroughTwoGateways(t *testing.T) {
	c := newCluster(t)
	first, _ := c.Gateway(t)
	second, _ := c.Gateway(t)
	host := c.VMHost(t, "a")
	// A subtest deletes its session while there is a host to do that.
	t.Run("Faults", func(t *testing.T) {
		everyByteOnce(t, host, first.Create(t, protocol.CreateRequest{}), 2, first, second)
	})

	id := first.Create(t, protocol.CreateRequest{})
	first.Pause(t, id) // or the next cluster on this bucket would wake it
	host.Interrupt(t)
	second.DialRaw(t, second.Admin, id, "socket").WantClose(protocol.CloseUnavailable, "")
}

func TestFiftyPausesLeaveNoGap(t *testing.T) {
	u := sharedUp(t)
	id := u.Create(t, protocol.CreateRequest{})
	socket := Connect(t, u.Client, id)
	counter := StartOn(t, socket, InTerminal("count",
		`perl -e '$|=1; for (1..1e9) { print "$_\n"; select undef, undef, undef, 0.005 }'`), client.AttachOptions{})
	line := 0
	for round := range 50 {
		u.Pause(t, id)
		command := StartOn(t, socket, protocol.ProcessRequest{Argv: []string{"echo", strconv.Itoa(round)}},
			client.AttachOptions{})
		if output, _ := command.ToExit(); output != fmt.Sprintln(round) {
			t.Fatalf("command %d printed %q", round, output)
		}
		// Read up to a line that was printed after the wake.
		process, err := u.Client.Process(Bounded(t), id, "count")
		Must(t, err)
		for read := len(CountedLines(line)); read <= int(process.StdoutBytes); {
			line++
			read += len(counter.Expect(fmt.Sprintf(`^%d\r\n`, line))[0])
		}
	}
	counter.WantSameSocket()
}
