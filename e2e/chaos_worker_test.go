package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/e2e/chaos"
	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// chaosBeat is the time between two lines of input.
const chaosBeat = 200 * time.Millisecond

const (
	chaosServer = "server"
	chaosPort   = 7000
)

// chaosPrograms are a session's processes. Perl starts in a fraction of Python's time, and syncs without a fork.
var chaosPrograms = map[string]string{
	chaos.Counter: `while echo g0n$((++n)); do read -t 0.2; done`,
	chaos.Echo: `exec perl -MIO::Handle -e '$| = 1; open LEDGER, ">>ledger" or die $!;
		while (<STDIN>) { syswrite(LEDGER, $_) == length and LEDGER->sync or die $!; print }'`,
	chaosServer: fmt.Sprintf(`exec perl -MSocket -e '$SIG{CHLD} = "IGNORE"; socket PORT, PF_INET, SOCK_STREAM, 0;
		bind PORT, sockaddr_in(%d, INADDR_LOOPBACK) and listen PORT, 8 or die $!;
		while (accept PEER, PORT) { if (!fork) { syswrite PEER, $_ while sysread PEER, $_, 99; exit } close PEER }'`,
		chaosPort),
}

// chaosWorker is the user of one session in a storm. It types and listens on a socket, keeps a connection to a port,
// uploads files and, unless the session is steady, asks for pauses. It notes, and never judges.
type chaosWorker struct {
	*chaosCluster
	id     string
	joined chaos.Event

	// hurried brings the next pause forward.
	hurried atomic.Bool
	hushed  atomic.Bool
	visit   atomic.Pointer[chaosVisit]
	// Each returns once that part of the work has ended.
	stopChores, stopVisits, stopConnections func()
}

// chaosVisit is one socket in one generation.
type chaosVisit struct {
	generation      int
	counter         string // the id of that process
	typing          sync.Mutex
	typed           int // guarded by typing
	echoed, counted atomic.Int64
}

func chaosNap(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// chaosAwait is eventually, for a wait whose failure the checker reports.
func chaosAwait(condition func() bool) bool {
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(40 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func chaosBackground(t *testing.T, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var working sync.WaitGroup
	working.Go(func() { work(ctx) })
	stop = func() {
		cancel()
		working.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// newWorker creates the session for a place in the storm, and starts its work.
func (c *chaosCluster) newWorker(t *testing.T, place int, random *rand.Rand) *chaosWorker {
	var request protocol.CreateRequest
	if place%4 == 1 || place%4 == 2 {
		request.OnCrash = protocol.OnCrashRestore
	}
	w := &chaosWorker{chaosCluster: c, id: c.Create(t, request)}
	w.joined = chaos.Event{
		Kind: chaos.Joined, Session: w.id, Steady: chaos.Steady(place), Duration: chaosSaveWithin,
		Lease: c.size.lease, Sandbox: c.Session(t, w.id).Isolation == protocol.IsolationGVisor,
	}
	w.note(w.joined)
	w.stopVisits = chaosBackground(t, w.visits)
	w.stopConnections = chaosBackground(t, w.connections)
	w.stopChores = chaosBackground(t, func(ctx context.Context) { w.chores(ctx, random) })
	return w
}

// startPrograms starts those that do not run, as after a boot, and returns the id of each.
func (w *chaosWorker) startPrograms(ctx context.Context, generation int) (map[string]string, error) {
	processes, err := w.Client.Processes(ctx, w.id)
	if err != nil {
		return nil, err
	}
	ids := map[string]string{}
	for name, command := range chaosPrograms {
		running := slices.IndexFunc(processes, func(p protocol.Process) bool {
			return strings.HasPrefix(p.ID, name) && p.Status == protocol.StatusRunning
		})
		if running >= 0 {
			ids[name] = processes[running].ID
			continue
		}
		ids[name] = fmt.Sprint(name, "-", generation)
		request := protocol.ProcessRequest{ID: ids[name], Command: command, Stdin: true, Background: true}
		if _, err := w.Client.StartProcess(ctx, w.id, request); err != nil {
			return nil, err
		}
	}
	return ids, nil
}

func (w *chaosWorker) note(e chaos.Event) {
	e.Session = w.id
	w.history.note(e)
}

func (w *chaosWorker) chores(ctx context.Context, random *rand.Rand) {
	const writes = 16 // between two pauses, on average
	for file := 0; ctx.Err() == nil; {
		for range writes/2 + random.IntN(writes+1) {
			file++
			w.upload(ctx, fmt.Sprint("f", file))
			if w.hurried.Swap(false) && !w.joined.Steady {
				break
			}
			chaosNap(ctx, 2*chaosBeat)
		}
		if w.joined.Steady {
			continue
		}
		// Input that goes on wakes the session at once, or calls a slow pause off.
		w.hushed.Store(random.IntN(3) > 0)
		w.pause(ctx)
		w.hushed.Store(false)
	}
}

func (w *chaosWorker) upload(ctx context.Context, name string) {
	generation := w.history.lastOwned(w.id).Generation
	_, err := w.Client.WriteFile(ctx, w.id, "files/"+name, strings.NewReader(name))
	if err != nil {
		w.mend(ctx, err)
		return
	}
	w.note(chaos.Event{Kind: chaos.Wrote, Generation: generation, Text: name})
}

// connections keeps a connection to the session's server, each through one gateway.
func (w *chaosWorker) connections(ctx context.Context) {
	for chaosNap(ctx, chaosBeat) {
		gateway := &w.gateways[rand.N(len(w.gateways))]
		address := gateway.address.Load()
		if address == nil {
			continue
		}
		through, err := client.New("http://"+*address, w.Admin)
		if err != nil {
			continue
		}
		w.note(chaos.Event{Kind: chaos.Dialing, Gateway: gateway.name})
		conn, err := through.DialPort(ctx, w.id, chaosPort)
		if err != nil {
			continue
		}
		err = w.converse(ctx, conn)
		if ctx.Err() == nil {
			w.note(chaos.Event{Kind: chaos.Cut, Text: err.Error()})
		}
	}
}

// converse sends numbered lines until the connection ends, and closes it.
func (w *chaosWorker) converse(ctx context.Context, conn net.Conn) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	answers := bufio.NewReader(conn)
	for number := 1; ; number++ {
		if _, err := fmt.Fprintln(conn, chaos.Line(0, number)); err != nil {
			return err
		}
		line, err := answers.ReadString('\n')
		if err != nil {
			return err
		}
		w.note(chaos.Event{Kind: chaos.Carried, Text: strings.TrimSuffix(line, "\n")})
		chaosNap(ctx, chaosBeat)
	}
}

// pause returns the generation that was stored, or zero.
func (w *chaosWorker) pause(ctx context.Context) int {
	w.note(chaos.Event{Kind: chaos.Pausing})
	session, err := w.Client.PauseSession(ctx, w.id)
	if w.mend(ctx, err); err != nil || session.State != protocol.StatePaused {
		return 0
	}
	w.note(chaos.Event{Kind: chaos.Paused, Generation: session.Generation, StoredAt: session.StoredAt})
	return session.Generation
}

// mend resumes the session if err says that it has crashed.
func (w *chaosWorker) mend(ctx context.Context, err error) {
	if errors.Is(err, protocol.ErrSessionCrashed) {
		_, _ = w.Client.ResumeSession(ctx, w.id) // the next request finds a failure
	}
}

var errChaosLost = errors.New("the process was lost")

// visits keeps one socket for each generation, for as long as the SDK does.
func (w *chaosWorker) visits(ctx context.Context) {
	for over := 0; chaosNap(ctx, chaosBeat); {
		socket, err := w.Client.Connect(ctx, w.id)
		if err != nil {
			w.mend(ctx, err)
			continue
		}
		status, _ := socket.Status()
		v := &chaosVisit{generation: status.Session.Generation}
		if v.generation > over {
			err = w.stay(ctx, socket, v)
		}
		_ = socket.Close()
		switch {
		case ctx.Err() != nil, w.visit.Load() != v:
		case errors.Is(err, errChaosLost), errors.Is(err, protocol.ErrSessionCrashed), errors.Is(err,
			protocol.ErrGenerationChanged):
			w.note(chaos.Event{Kind: chaos.Told, Generation: v.generation, Text: err.Error()})
			over = v.generation
		default:
			w.note(chaos.Event{Kind: chaos.Dropped, Generation: v.generation, Text: err.Error()})
			return
		}
	}
}

// stay makes v the worker's visit once it has attached, and returns why it ended.
func (w *chaosWorker) stay(ctx context.Context, socket *client.Socket, v *chaosVisit) error {
	ids, err := w.startPrograms(ctx, v.generation)
	if err != nil {
		return err
	}
	from := client.AttachOptions{From: &protocol.Position{Generation: v.generation}}
	counter, err := socket.Attach(ctx, ids[chaos.Counter], from)
	if err != nil {
		return err
	}
	echo, err := socket.Attach(ctx, ids[chaos.Echo], from)
	if err != nil {
		return err
	}
	v.counter = ids[chaos.Counter]
	w.visit.Store(v)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return w.listen(ctx, chaos.Counter, counter, v) })
	group.Go(func() error { return w.listen(ctx, chaos.Echo, echo, v) })
	for chaosNap(ctx, chaosBeat) {
		v.typing.Lock()
		if !w.hushed.Load() {
			v.typed++
			line := chaos.Line(v.generation, v.typed)
			w.note(chaos.Event{Kind: chaos.Typed, Generation: v.generation, Text: line})
			_, _ = echo.Write([]byte(line + "\n")) // a refusal ends the attachment, or shows as a missing line
		}
		v.typing.Unlock()
	}
	return group.Wait()
}

func (w *chaosWorker) listen(ctx context.Context, process string, a *client.Attachment, v *chaosVisit) error {
	var partial string
	for {
		e, err := a.Next(ctx)
		switch {
		case err != nil:
			return err
		case e.Kind == client.EventExit && e.Process.Status == protocol.StatusLost:
			return errChaosLost
		case e.Kind == client.EventExit, e.Stream != protocol.Stdout:
			return fmt.Errorf("the %s gave %s %q, and is %s", process, e.Kind, e.Data, a.Process().Status)
		}
		seen := chaos.Event{
			Kind: chaos.Heard, Generation: v.generation, Process: process, Offset: e.Offset, Text: string(e.Data),
			Count: e.Missed,
		}
		if e.Kind == client.EventGap {
			seen.Kind = chaos.Gap
		}
		if w.note(seen); process == chaos.Counter {
			v.counted.Store(e.Offset + int64(len(e.Data)))
			continue
		}
		lines := strings.Split(partial+seen.Text, "\n")
		for _, line := range lines[:len(lines)-1] {
			if strings.HasPrefix(line, fmt.Sprintf("g%dn", v.generation)) {
				v.echoed.Add(1)
			}
		}
		partial = lines[len(lines)-1]
	}
}

// rest ends the work with all of it heard and stored.
func (w *chaosWorker) rest(ctx context.Context) {
	w.stopChores()
	w.stopConnections()
	defer w.stopVisits()
	w.hushed.Store(true)
	drained := chaos.Event{Kind: chaos.Drained}
	chaosAwait(func() bool {
		v := w.visit.Load()
		if v == nil {
			return false
		}
		v.typing.Lock()
		answered := v.echoed.Load() >= int64(v.typed)
		v.typing.Unlock()
		if drained.Generation = v.generation; !answered {
			_, err := w.Client.StatFile(ctx, w.id, "ledger")
			w.mend(ctx, err)
			return false
		}
		if w.pause(ctx) != v.generation {
			return false
		}
		counter, err := w.Client.Process(ctx, w.id, v.counter)
		if err == nil {
			drained.Offset = counter.StdoutBytes
		}
		return err == nil && v.counted.Load() >= drained.Offset
	})
	w.note(drained)
}

// inspect wakes the session, and notes what it holds.
func (w *chaosWorker) inspect(ctx context.Context) {
	w.note(w.read(ctx, w.id, chaos.Found))
}

// keptSnapshots returns each name that the session has had as its kept_snapshot.
func (w *chaosWorker) keptSnapshots() (names []string) {
	for _, e := range w.history.records(w.id) {
		if name := e.Record.KeptSnapshot; name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// inspectKept notes what is in a kept snapshot, and deletes it.
func (w *chaosWorker) inspectKept(ctx context.Context, name string) {
	copied, err := w.Client.CreateSession(ctx, protocol.CreateRequest{Snapshot: name})
	if err != nil {
		w.note(chaos.Event{Kind: chaos.Unreadable, Text: fmt.Sprintf("the kept snapshot %s: %v", name, err)})
		return
	}
	w.note(w.read(ctx, copied.ID, chaos.Kept))
	_ = w.Client.DeleteSession(ctx, copied.ID) // the sweep finds a failure
	_ = w.Client.DeleteSnapshot(ctx, name)
}

// read returns the ledger and the files of a session as an event of that kind, or else why it cannot.
func (w *chaosWorker) read(ctx context.Context, id string, kind chaos.Kind) chaos.Event {
	const list = `cat ledger 2> /dev/null; shopt -s nullglob
		for file in files/f*; do read -rd '' content < $file; echo "${file#*/}:$content" >&2; done`
	var result *protocol.Result
	var err error
	chaosAwait(func() bool {
		result, err = w.Client.Run(ctx, id, protocol.ProcessRequest{Command: list}, client.WaitOptions{})
		w.mend(ctx, err)
		return err == nil && result.Status == protocol.StatusExited || errors.Is(err, protocol.ErrSnapshotDamaged)
	})
	if err != nil {
		return chaos.Event{Kind: chaos.Unreadable, Text: err.Error()}
	}
	found := chaos.Event{Kind: kind, Text: result.Stdout, Files: map[string]string{}}
	for line := range strings.Lines(result.Stderr) {
		name, content, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		found.Files[name] += content
	}
	return found
}
