package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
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
const chaosBeat = 150 * time.Millisecond

// chaosWorker is the user of one session in a storm. It types and listens on a
// socket, and meanwhile writes files and asks for pauses. It notes, and never judges.
type chaosWorker struct {
	*chaosCluster
	id string

	generation atomic.Int64 // the latest that any answer has shown
	hushed     atomic.Bool
	visit      atomic.Pointer[chaosVisit]
	// Each returns once that half of the work has ended.
	stopChores, stopVisits func()
}

// chaosVisit is one socket in one generation.
type chaosVisit struct {
	generation      int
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
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(100 * time.Millisecond) {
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

// newWorker stores the session with its processes running, so that every later generation has them.
func (c *chaosCluster) newWorker(t *testing.T, request protocol.CreateRequest, random *rand.Rand) *chaosWorker {
	b := c.NewBox(t, request)
	for id, command := range map[string]string{
		chaos.Counter: `while echo g0n$((++n)); do read -t 0.1; done`,
		chaos.Echo:    `while read -r line; do echo $line >> ledger; echo $line; done`,
	} {
		b.Begin(t, protocol.ProcessRequest{ID: id, Command: command, Stdin: true, Background: true})
	}
	w := &chaosWorker{chaosCluster: c, id: b.ID}
	w.generation.Store(int64(c.Site.Pause(t, b.ID).Generation))
	w.stopVisits = chaosBackground(t, w.visits)
	w.stopChores = chaosBackground(t, func(ctx context.Context) { w.chores(ctx, random) })
	return w
}

func (w *chaosWorker) note(e chaos.Event) {
	e.Session = w.id
	w.history.note(e)
}

func (w *chaosWorker) chores(ctx context.Context, random *rand.Rand) {
	const writes = 4 // between two pauses, on average
	for file := 0; ctx.Err() == nil; {
		for range writes/2 + random.IntN(writes+1) {
			file++
			name, generation := fmt.Sprint("f", file), int(w.generation.Load())
			_, err := w.Client.WriteFile(ctx, w.id, "files/"+name, strings.NewReader(name))
			if w.mend(ctx, err); err == nil {
				w.note(chaos.Event{Kind: chaos.Wrote, Generation: generation, Text: name})
			}
			chaosNap(ctx, w.size.awake/writes)
		}
		// Input that goes on wakes the session at once, or calls a slow pause off.
		w.hushed.Store(random.IntN(3) > 0)
		w.pause(ctx)
		w.hushed.Store(false)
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
	w.generation.Store(int64(session.Generation))
	return session.Generation
}

// mend resumes the session if err says that it has crashed.
func (w *chaosWorker) mend(ctx context.Context, err error) {
	if errors.Is(err, protocol.ErrSessionCrashed) {
		if session, err := w.Client.ResumeSession(ctx, w.id); err == nil {
			w.generation.Store(int64(session.Generation))
		}
	}
}

var errChaosLost = errors.New("the process was lost")

// visits keeps one socket for each generation, for as long as the SDK does.
func (w *chaosWorker) visits(ctx context.Context) {
	for over := 0; chaosNap(ctx, chaosBeat); {
		socket, err := w.Client.Connect(ctx, w.id)
		if err != nil {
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
	from := client.AttachOptions{From: &protocol.Position{Generation: v.generation}}
	counter, err := socket.Attach(ctx, chaos.Counter, from)
	if err != nil {
		return err
	}
	echo, err := socket.Attach(ctx, chaos.Echo, from)
	if err != nil {
		return err
	}
	w.visit.Store(v)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return w.listen(ctx, counter, v) })
	group.Go(func() error { return w.listen(ctx, echo, v) })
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

func (w *chaosWorker) listen(ctx context.Context, a *client.Attachment, v *chaosVisit) error {
	process, partial := a.Process().ID, ""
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
		counter, err := w.Client.Process(ctx, w.id, chaos.Counter)
		if err == nil {
			drained.Offset = counter.StdoutBytes
		}
		return err == nil && v.counted.Load() >= drained.Offset
	})
	w.note(drained)
}

// inspect wakes the session, and notes what it holds.
func (w *chaosWorker) inspect(ctx context.Context) {
	var result *protocol.Result
	var err error
	chaosAwait(func() bool {
		request := protocol.ProcessRequest{Command: "cat ledger; cd files; grep -rH '' >&2"}
		result, err = w.Client.Run(ctx, w.id, request, client.WaitOptions{})
		w.mend(ctx, err)
		return err == nil && result.Status == protocol.StatusExited || errors.Is(err, protocol.ErrSnapshotDamaged)
	})
	if err != nil {
		w.note(chaos.Event{Kind: chaos.Unreadable, Text: err.Error()})
		return
	}
	found := chaos.Event{Kind: chaos.Found, Text: result.Stdout, Files: map[string]string{}}
	for line := range strings.Lines(result.Stderr) {
		name, content, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		found.Files[name] += content
	}
	w.note(found)
}
