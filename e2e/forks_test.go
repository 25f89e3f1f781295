package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func adopt(t *testing.T, b Box, session protocol.Session) Box {
	t.Cleanup(func() { _ = b.Client.DeleteSession(Bounded(t), session.ID) })
	return Box{Site: b.Site, ID: session.ID}
}

func TestTenForksShareTheirParentsData(t *testing.T) {
	u := sharedUp(t)
	parent := u.NewBox(t, protocol.CreateRequest{})
	sample := "tail -c 1000000 data | md5sum"
	// A pause waits only so long for a flush, and each fork would write and store what was left.
	sum := strings.TrimSpace(parent.Result(t,
		protocol.ProcessRequest{Command: "head -c 100000000 /dev/urandom >data; sync; " + sample}).Stdout)
	u.Pause(t, parent.ID)
	tenant := filepath.Join(u.Data, "bucket", "tenants")
	before := BytesBelow(t, tenant)
	usage, err := u.Client.Usage(Bounded(t), parent.ID)
	if err != nil || usage.StoredBytes < 100e6 || usage.CPUSeconds == 0 || usage.AwakeSeconds == 0 ||
		usage.DiskUsedBytes < 100e6 {
		t.Fatalf("the parent's usage is %+v (%v)", usage, err)
	}

	ids := strings.Fields(u.CLI(t, "fork", parent.ID, "--count", "10", "--paused"))
	for _, id := range ids {
		if got := u.Session(t, adopt(t, parent, protocol.Session{ID: id}).ID); got.Parent != parent.ID {
			t.Fatalf("a fork is of %q", got.Parent)
		}
	}
	asleep := BytesBelow(t, tenant) - before

	// A fork adds more once it has run. All are alike, so two are enough to show how much.
	for _, id := range ids[:2] {
		Must(t, Failure(u.Client.ResumeSession(Bounded(t), id)))
		u.Pause(t, id)
	}
	each := (BytesBelow(t, tenant) - before - asleep) / 2
	if t.Logf("%d forks added %d bytes, and one that ran and paused %d more", len(ids), asleep, each); len(ids) != 10 ||
		asleep+10*each > 10e6 {
		t.Fatal("ten forks must add under a tenth of the data")
	}
	Must(t, u.Client.DeleteSession(Bounded(t), parent.ID))
	Box{Site: u.Site, ID: ids[0]}.Want(t, sample, sum)
}

func TestForksAndSnapshots(t *testing.T) {
	u := sharedUp(t)
	parent := u.NewBox(t, protocol.CreateRequest{
		Env: map[string]string{"PLAIN": "kept"}, Secrets: map[string]protocol.Secret{
			"KEY": {Value: "s3cr3t"}, "PEM": {Value: "private", File: true},
		},
	})
	terminal := u.OpenShell(t, parent.ID, "main")
	terminal.Run("x=41; echo one >f")
	name := u.CLI(t, "snapshot", "create", parent.ID, "first-"+parent.ID)
	// The shell, which every copy has, was started with the secret.
	const everyKey = `cat /proc/[0-9]*/environ 2>/dev/null | tr '\0' '\n' | grep ^KEY= | sort -u`
	const identity = "hostname; head -c 8 /dev/urandom | od -An -tx8"

	t.Run("AForkHasTheProcessesAndItsOwnDiskAndIdentity", func(t *testing.T) {
		forks, err := u.Client.Forks(Bounded(t), parent.ID,
			protocol.ForkRequest{Count: 2, Metadata: map[string]string{"run": "7"}})
		Must(t, err)
		seen := strings.Fields(parent.Result(t, protocol.ProcessRequest{Command: identity}).Stdout)
		for _, session := range forks {
			fork := adopt(t, parent, session)
			if session.State != protocol.StateRunning || session.Generation != 2 || session.Metadata["run"] != "7" ||
				session.Startup.Source != "bucket" || len(session.Secrets) > 0 {
				t.Errorf("the fork is %+v", session)
			}
			u.OpenShell(t, fork.ID, "main").Want("echo $((x+1))$(cat f); echo forked >f", "42one")
			fork.Want(t, "echo $PLAIN ${KEY-none}; ls /run/secrets", "kept none")
			fork.Want(t, everyKey, "KEY=******")
			seen = append(seen, strings.Fields(fork.Result(t, protocol.ProcessRequest{Command: identity}).Stdout)...)
		}
		if slices.Sort(seen); len(slices.Compact(seen)) != 6 {
			t.Errorf("names and random bytes repeat: %q", seen)
		}
		terminal.T = t
		terminal.Want("echo still$x$(cat f)", "still41one")
		terminal.WantSameSocket()
	})

	t.Run("SecretsComeOnlyWhenAsked", func(t *testing.T) {
		session, err := u.Client.Fork(Bounded(t), parent.ID, protocol.ForkRequest{Secrets: true, Paused: true})
		Must(t, err)
		if session.State != protocol.StatePaused {
			t.Errorf("the fork is %s", session.State)
		}
		adopt(t, parent, *session).Want(t, "echo $KEY ${#KEY}; wc -c <$PEM_FILE", "****** 6\n7")
	})

	t.Run("NamesAndOwners", func(t *testing.T) {
		WantCode(t, Failure(u.Client.CreateSnapshot(Bounded(t), parent.ID, name)), protocol.ErrNameTaken, name)
		other := u.ClientFor(t, u.Token(t, "--sub", "other", "--scope", "sessions"))
		WantCode(t, Failure(other.CreateSession(Bounded(t), protocol.CreateRequest{Snapshot: name})),
			protocol.ErrSnapshotNotFound, name)
		WantCode(t, other.DeleteSnapshot(Bounded(t), name), protocol.ErrSnapshotNotFound, name)
		if theirs, err := other.Snapshots(Bounded(t), ""); err != nil || len(theirs) > 0 {
			t.Errorf("another user lists %v (%v)", theirs, err)
		}
		if listed := u.CLI(t, "snapshot", "ls", parent.ID); !strings.Contains(listed, name) {
			t.Errorf("berth snapshot ls printed %q", listed)
		}
		bigger := protocol.CreateRequest{Snapshot: name, Limits: protocol.Limits{MemoryMiB: 2048}}
		WantCode(t, Failure(u.Client.CreateSession(Bounded(t), bigger)), protocol.ErrRestartRequired, "memory_mib")
	})

	t.Run("RollbackGoesBackInANewGeneration", func(t *testing.T) {
		terminal.T = t
		terminal.Run("x=0; echo two >f")
		later := parent.Begin(t, protocol.ProcessRequest{Command: "sleep 1000"})
		session, err := u.Client.Rollback(Bounded(t), parent.ID, name)
		Must(t, err)
		if session.State != protocol.StateRunning || session.Generation != 2 {
			t.Errorf("after a rollback the session is %s in generation %d", session.State, session.Generation)
		}
		for err == nil {
			_, err = terminal.Attachment.Next(Bounded(t))
		}
		WantCode(t, err, protocol.ErrGenerationChanged, "")
		WantCode(t, Failure(u.Client.Wait(Bounded(t), parent.ID, later, client.WaitOptions{})),
			protocol.ErrProcessNotFound, later)
		u.OpenShell(t, parent.ID, "main").Want("echo back$x$(cat f)", "back41one")
	})

	t.Run("ASnapshotOutlivesItsSession", func(t *testing.T) {
		Must(t, u.Client.DeleteSession(Bounded(t), parent.ID))
		started := u.NewBox(t, protocol.CreateRequest{Snapshot: name})
		u.CLI(t, "snapshot", "rm", name)
		u.OpenShell(t, started.ID, "main").Want("echo again$x$(cat f)$PLAIN", "again41onekept")
		started.Want(t, everyKey, "KEY=******")
		WantCode(t, Failure(u.Client.Snapshot(Bounded(t), name)), protocol.ErrSnapshotNotFound, name)
	})
}

func TestRescueBootsTheDiskOfASnapshotThatCannotBeLoaded(t *testing.T) {
	u := sharedUp(t)
	b := u.NewBox(t, protocol.CreateRequest{OnIncompatible: protocol.OnIncompatibleWait})
	job := b.Begin(t, protocol.ProcessRequest{
		Command: "echo just written >f; echo ready; sleep 1000", Background: true,
	})
	b.AwaitOutput(t, job, "ready")
	differing := "version"
	if u.Pause(t, b.ID).Isolation == protocol.IsolationGVisor {
		differing = "cpu" // another version would have to be in the bucket, which has a test of its own
	}

	storeOnPlatform(t, u, b.ID, differing, "0.1")
	WantCode(t, Failure(u.Client.ResumeSession(Bounded(t), b.ID)), protocol.ErrSnapshotMismatch, "0.1")

	u.CLI(t, "rescue", b.ID)
	got := u.Session(t, b.ID)
	if got.Reason != protocol.ReasonRescued || got.Generation != 2 || got.Startup.Source != "boot" {
		t.Errorf("the rescued session is %+v", got)
	}
	if result := b.Wait(t, job); result.Status != protocol.StatusLost || result.Stdout != "ready\n" {
		t.Errorf("its process is %s, with the output %q", result.Status, result.Stdout)
	}
	u.Pause(t, b.ID)
	b.Want(t, "cat f; pgrep -c sleep || true", "just written\n0")
}

func TestPoolCheckpointsAndRetention(t *testing.T) {
	u := startUp(t, t.TempDir(), "BERTH_POOL_SIZE=1", "BERTH_LOG_LEVEL=debug", "BERTH_PAUSED_RETENTION=1s",
		"BERTH_LEASE=4s")
	awaitRefills := func(n int) {
		Eventually(t, "the pool is refilled", func() bool {
			return strings.Count(u.Log.String(), "a machine waits in the pool") >= n
		})
	}
	awaitRefills(1)
	machine := vmmOf(t, OnlyMachine(t, u.Daemon)) // once a session has it, the refill makes a second
	first := u.NewBox(t, protocol.CreateRequest{
		OnCrash: protocol.OnCrashRestore, CheckpointInterval: Duration(time.Second),
	})
	if startup := u.Session(t, first.ID).Startup; startup.Source != "pool" || len(startup.Steps) < 3 {
		t.Fatalf("the first session's start-up is %+v", startup)
	}
	const identity = "ls /workspace; hostname; head -c 8 /dev/urandom | od -An -tx8; echo mine >f"
	seen := strings.Fields(first.Result(t, protocol.ProcessRequest{Command: identity}).Stdout)
	written := time.Now()

	t.Run("ACrashedSessionComesBackFromItsCheckpointUnasked", func(t *testing.T) {
		first.Want(t, "true", "")
		Eventually(t, "it is checkpointed", func() bool { return u.Session(t, first.ID).StoredAt.After(written) })
		Must(t, syscall.Kill(machine, syscall.SIGKILL))
		Eventually(t, "it is restored", func() bool { return u.Session(t, first.ID).Reason == protocol.ReasonRestored })
		first.Want(t, "cat f", "mine")
		if got := u.Session(t, first.ID); got.Generation != 2 || !strings.Contains(got.Detail, "vmm_killed") {
			t.Errorf("the restored session is in generation %d, because %q", got.Generation, got.Detail)
		}
	})

	t.Run("APooledMachineServesOneSession", func(t *testing.T) {
		awaitRefills(2)
		second := u.NewBox(t, protocol.CreateRequest{})
		all := append(strings.Fields(second.Result(t, protocol.ProcessRequest{Command: identity}).Stdout), seen...)
		if slices.Sort(all); len(slices.Compact(all)) != 4 || u.Session(t, second.ID).Startup.Source != "pool" {
			t.Errorf("the two sessions printed %q, and the second came from %+v", all, u.Session(t, second.ID).Startup)
		}
	})

	t.Run("APausedSessionIsDeletedAfterItsRetention", func(t *testing.T) {
		u.Pause(t, first.ID)
		u.Await(t, `session deleted.* session=`+first.ID+` reason=retention`) // with no request to prompt it
	})

	machines := u.Machines()
	u.Interrupt(t)
	if slices.ContainsFunc(machines, Alive) {
		t.Error("a pooled machine outlived its host")
	}
}
