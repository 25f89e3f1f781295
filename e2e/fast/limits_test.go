package fast

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

func TestLifetimesAndTenantCeilings(t *testing.T) {
	t.Parallel()
	config := filepath.Join(t.TempDir(), "berth.yaml")
	Must(t,
		os.WriteFile(config,
			[]byte(
				"output_retention: 4s\nlease: 2s\ntenants:\n  small:\n"+
					"    max_limits: {processes: 50, cpu_seconds: 30}\n    max_ttl: 1h\n"), 0o600))
	u := newUp(t, "--config", config)
	stored := func(b Box, folder string) []string {
		files, _ := filepath.Glob(filepath.Join(u.Data, "bucket/tenants/default/sessions", b.ID, folder, "*/*"))
		return files
	}
	wantReason := func(b Box, reason protocol.Reason) {
		t.Helper()
		session := b.AwaitState(t, b.ID, protocol.StateTerminated)
		if session.Reason != reason || session.EndedAt.IsZero() {
			t.Errorf("got %+v, want the reason %s", session, reason)
		}
	}
	expire := func(b Box) {
		ttl := Duration(time.Since(b.Session(t, b.ID).CreatedAt) + 2*time.Second)
		Must(t, Failure(b.Client.UpdateSession(Bounded(t), b.ID, protocol.UpdateRequest{TTL: ttl})))
	}

	// Nobody asks after this one, so only the elected host can end it.
	asleep := u.NewBox(t, protocol.CreateRequest{TTL: protocol.Duration(time.Hour)})
	asleep.Prints(t, Job{ID: "hello", Command: "echo hello"}, "hello")
	asleep.Pause(t, asleep.ID)
	if len(stored(asleep, "machine")) == 0 || len(stored(asleep, "output")) == 0 {
		t.Fatal("a pause stored nothing")
	}
	expire(asleep)
	Eventually(t, "all of it has left the bucket", func() bool {
		return len(stored(asleep, "machine"))+len(stored(asleep, "output")) == 0
	})
	wantReason(asleep, protocol.ReasonExpired)
	WantCode(t, Failure(asleep.Client.Process(Bounded(t), asleep.ID, "hello")), protocol.ErrSessionDeleted, "retained")

	busy := u.NewBox(t, protocol.CreateRequest{})
	running := busy.Begin(t, Job{Command: "sleep 300"})
	expire(busy)
	WantEnding(t, busy.Wait(t, running), protocol.StatusKilled, -1)
	wantReason(busy, protocol.ReasonExpired)

	ephemeral := u.NewBox(t, protocol.CreateRequest{Ephemeral: true})
	WantCode(t, Failure(u.Client.PauseSession(Bounded(t), ephemeral.ID)), protocol.ErrConflict, "ephemeral")
	Must(t, Failure(u.Client.UpdateSession(Bounded(t), ephemeral.ID,
		protocol.UpdateRequest{IdleTimeout: Duration(time.Second)})))
	wantReason(ephemeral, protocol.ReasonIdle)
	if left := stored(ephemeral, "machine"); len(left)+len(u.Machines()) > 0 {
		t.Errorf("it leaves %v and the VMs %v", left, u.Machines())
	}

	small := u.ClientFor(t, u.Token(t, "--tenant", "small"))
	create := func(request protocol.CreateRequest) error { return Failure(small.CreateSession(Bounded(t), request)) }
	WantCode(t, create(protocol.CreateRequest{Limits: protocol.Limits{Processes: 51}}), protocol.ErrLimitExceeded,
		"limits.processes must be from 16 to 50")
	WantCode(t, create(protocol.CreateRequest{Limits: protocol.Limits{MemoryMiB: 1 << 20}}), protocol.ErrLimitExceeded,
		"limits.memory_mib")
	WantCode(t, create(protocol.CreateRequest{TTL: protocol.Duration(2 * time.Hour)}), protocol.ErrLimitExceeded, "ttl")
	capped, err := small.CreateSession(Bounded(t), protocol.CreateRequest{})
	Must(t, err)
	if capped.Limits.Processes != 50 || capped.Limits.CPUSeconds != 30 ||
		capped.ExpiresAt.Sub(capped.CreatedAt) != time.Hour {
		t.Errorf("a session that asks for nothing gets %+v", capped)
	}
	u.Interrupt(t)
}
