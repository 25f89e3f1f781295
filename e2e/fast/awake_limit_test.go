package fast

import (
	"slices"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

func updateSession(t *testing.T, b Box, change protocol.UpdateRequest) *protocol.Session {
	t.Helper()
	session, err := b.Client.UpdateSession(Bounded(t), b.ID, change)
	Must(t, err)
	return session
}

func TestAwakeLimitPausesABusySessionAndCountsFromEachWake(t *testing.T) {
	t.Parallel()
	b := newUp(t).NewBox(t, protocol.CreateRequest{IdleTimeout: Duration(0), AwakeLimit: protocol.Duration(time.Hour)})
	first := b.Session(t, b.ID).AwakeUntil
	job := b.Begin(t, protocol.ProcessRequest{Command: "until [ -e /tmp/go ]; do sleep 0.1; done; echo done"})

	updateSession(t, b, protocol.UpdateRequest{TimeLeft: Duration(0)})
	paused := b.AwaitState(t, b.ID, protocol.StatePaused)
	if paused.Reason != protocol.ReasonAwakeLimit || !paused.AwakeUntil.IsZero() {
		t.Fatalf("it paused for %s, with a limit at %s", paused.Reason, paused.AwakeUntil)
	}
	_, err := b.Client.UpdateSession(Bounded(t), b.ID, protocol.UpdateRequest{TimeLeft: Duration(time.Hour)})
	WantCode(t, err, protocol.ErrConflict, "awake_limit")

	b.Want(t, "touch /tmp/go", "")
	WantEnding(t, b.Wait(t, job), protocol.StatusExited, 0)
	if again := b.Session(t, b.ID).AwakeUntil; first.IsZero() || !again.After(first) {
		t.Errorf("the limit was at %s, and after a wake at %s", first, again)
	}
	if none := updateSession(t, b, protocol.UpdateRequest{AwakeLimit: Duration(0)}); !none.AwakeUntil.IsZero() {
		t.Errorf("without a limit, it runs out at %s", none.AwakeUntil)
	}
}

func TestAwakeLimitGoesOnThroughAMoveAndThenDeletes(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	site, _ := c.Gateway(t)
	first := c.VMHost(t, "first")
	b := site.NewBox(t, protocol.CreateRequest{
		IdleTimeout: Duration(0), AwakeLimit: protocol.Duration(time.Hour), OnAwakeLimit: protocol.OnAwakeLimitDelete,
	})
	before := b.Session(t, b.ID).AwakeUntil
	c.VMHost(t, "second")
	first.Interrupt(t)
	b.Want(t, "true", "")
	if moved := b.Session(t, b.ID); moved.Host != "second" || !moved.AwakeUntil.Equal(before) {
		t.Fatalf("on host %q the limit is at %s, and was at %s", moved.Host, moved.AwakeUntil, before)
	}
	updateSession(t, b, protocol.UpdateRequest{TimeLeft: Duration(time.Millisecond)})
	if ended := b.AwaitState(t, b.ID, protocol.StateTerminated); ended.Reason != protocol.ReasonAwakeLimit {
		t.Errorf("it was deleted for %s", ended.Reason)
	}
}

// The limit may run out between the host's look at what is to be deleted and its look at what is to be paused.
func TestAwakeLimitDeletesWheneverItRunsOut(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	var boxes []Box
	for left := 500 * time.Microsecond; left < 20*time.Millisecond; left += left / 3 {
		b := u.NewBox(t, protocol.CreateRequest{OnAwakeLimit: protocol.OnAwakeLimitDelete})
		updateSession(t, b, protocol.UpdateRequest{TimeLeft: Duration(left)})
		boxes = append(boxes, b)
	}
	for _, b := range boxes {
		b.AwaitState(t, b.ID, protocol.StateTerminated)
	}
}

// trickle neither ends nor stalls.
type trickle struct{}

func (trickle) Read(p []byte) (int, error) {
	time.Sleep(20 * time.Millisecond)
	return min(len(p), 4096), nil
}

func TestAwakeLimitCutsATransferThatGoesOn(t *testing.T) {
	t.Parallel()
	b := newUp(t).NewBox(t, protocol.CreateRequest{})
	written := make(chan error, 1)
	go func() { written <- Failure(b.Client.WriteFile(t.Context(), b.ID, "/tmp/slow/file", trickle{})) }()
	b.Want(t, "until [ -d /tmp/slow ]; do sleep 0.05; done", "")

	updateSession(t, b, protocol.UpdateRequest{TimeLeft: Duration(0)})
	b.AwaitState(t, b.ID, protocol.StatePaused)
	WantCode(t, <-written, protocol.ErrInterrupted, "")
	b.WantStillAsleep(t, b.ID)
}

func TestMetricsShowWorkAndWakeNothing(t *testing.T) {
	t.Parallel()
	b := newUp(t).NewBox(t, protocol.CreateRequest{})
	samples := func() []protocol.Sample {
		metrics, err := b.Client.Metrics(Bounded(t), b.ID)
		Must(t, err)
		return metrics.Samples
	}
	Eventually(t, "a sample shows memory in use", func() bool {
		return slices.ContainsFunc(samples(), func(s protocol.Sample) bool { return s.MemoryBytes > 0 })
	})
	b.Pause(t, b.ID)
	if asleep := samples(); len(asleep) > 0 {
		t.Errorf("asleep, it has the samples %v", asleep)
	}
	b.WantStillAsleep(t, b.ID)
}
