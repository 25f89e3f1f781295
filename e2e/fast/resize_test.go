package fast

import (
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

func TestResize(t *testing.T) {
	t.Parallel()
	u := newUp(t, "BERTH_CAPACITY_MIB=4096")
	small := protocol.Limits{VCPUs: 1, MemoryMiB: 256, DiskMiB: 128}
	newBox := func(t *testing.T) Box {
		b := u.NewBox(t, protocol.CreateRequest{Limits: small, Env: map[string]string{"KEPT": "k", "GONE": "g"}})
		b.Want(t, "echo saved >file", "")
		return b
	}
	update := func(t *testing.T, b Box, request protocol.UpdateRequest) error {
		return Failure(b.Client.UpdateSession(Bounded(t), b.ID, request))
	}
	const diskMiB = `echo $(( $(stat -f -c '%b * %S' .) >> 20 ))`

	t.Run("VariablesAndCapsChangeAtOnce", func(t *testing.T) {
		b := newBox(t)
		b.CLI(t, "update", b.ID, "--env", "NEW=n", "--remove-env", "GONE", "--file-mib", "1", "--cpu-seconds", "7")
		b.Want(t, "echo $KEPT$GONE$NEW", "kn")
		WantCode(t, b.Put(t, "large", strings.Repeat("x", 1<<20+1)), protocol.ErrTooLarge, "")
		WantCode(t, Failure(b.Client.StartProcess(Bounded(t), b.ID, Job{Command: "true", CPUSeconds: 8})),
			protocol.ErrLimitExceeded, "at most 7")
		tooMuch := map[string]*string{"HUGE": new(strings.Repeat("x", protocol.MaxEnvBytes-len("HUGE")))}
		WantCode(t, update(t, b, protocol.UpdateRequest{Env: tooMuch}), protocol.ErrLimitExceeded, "env")
		b.Pause(t, b.ID)
		b.Want(t, "echo $KEPT$GONE$NEW$HUGE", "kn")
	})

	t.Run("ARefusalChangesNothing", func(t *testing.T) {
		b := newBox(t)
		before := b.Session(t, b.ID)
		for _, refused := range []struct {
			limits   protocol.Limits
			restart  bool
			code     protocol.Code
			mentions string
		}{
			{protocol.Limits{MemoryMiB: 512}, false, protocol.ErrRestartRequired, "restart"},
			{protocol.Limits{DiskMiB: 64}, true, protocol.ErrInvalidRequest, "only grow"},
			{protocol.Limits{VCPUs: 31}, true, protocol.ErrLimitExceeded, "vcpus"},
			{protocol.Limits{MemoryMiB: 8192}, true, protocol.ErrNoCapacity, "as it was"},
			{protocol.Limits{CPUPercent: 50}, false, protocol.ErrLimitExceeded, "cannot be enforced"},
		} {
			request := protocol.UpdateRequest{Limits: refused.limits, Restart: refused.restart}
			WantCode(t, update(t, b, request), refused.code, refused.mentions)
		}
		b.Pause(t, b.ID)
		tooLarge := protocol.UpdateRequest{Limits: protocol.Limits{MemoryMiB: 8192}, Restart: true}
		WantCode(t, update(t, b, tooLarge), protocol.ErrNoCapacity, "8192")
		Must(t, update(t, b, protocol.UpdateRequest{Limits: small}))
		b.Want(t, "cat file", "saved")
		if after := b.Session(t, b.ID); after.Generation != before.Generation || after.Limits != before.Limits {
			t.Errorf("it is now %+v", after)
		}
	})

	t.Run("ARestartBringsTheSizeAndARollbackTakesItBack", func(t *testing.T) {
		b := newBox(t)
		snapshot := b.CLI(t, "snapshot", "create", b.ID)
		b.CLI(t, "update", b.ID, "--disk", "192", "--memory", "320", "--restart")
		b.Want(t, "cat file; "+diskMiB, "saved\n192")
		b.Pause(t, b.ID)
		b.CLI(t, "update", b.ID, "--disk", "256", "--restart")
		b.Want(t, "cat file; "+diskMiB, "saved\n256")
		b.CLI(t, "snapshot", "rollback", b.ID, snapshot)
		b.Want(t, diskMiB, "128")
		if got := b.Session(t, b.ID).Limits; got.MemoryMiB != 256 || got.DiskMiB != 128 {
			t.Errorf("after the rollback it has %+v", got)
		}
	})

	t.Run("CopiesTakeANewSize", func(t *testing.T) {
		b := newBox(t)
		b.Begin(t, Job{ID: "web", Command: countRuns + "exec sleep 1000", Restart: protocol.RestartAlways})
		b.AwaitOutput(t, "web", "run 1\n")
		snapshot := b.CLI(t, "snapshot", "create", b.ID)
		larger := protocol.Limits{DiskMiB: 192}
		WantCode(t, Failure(b.Client.Fork(Bounded(t), b.ID, protocol.ForkRequest{Limits: larger})),
			protocol.ErrRestartRequired, "restart")
		create := protocol.CreateRequest{Snapshot: snapshot, Limits: larger}
		WantCode(t, Failure(b.Client.CreateSession(Bounded(t), create)), protocol.ErrRestartRequired, "restart")
		for _, args := range [][]string{
			{"fork", b.ID}, {"fork", b.ID, "--paused"}, {"create", "--snapshot", snapshot},
		} {
			copied := Box{Site: u.Site, ID: b.CLI(t, append(args, "--disk", "192", "--restart")...)}
			copied.Want(t, "cat file; "+diskMiB, "saved\n192")
			copied.AwaitOutput(t, "web", "run 1\nrun 2\n")
			b.CLI(t, "rm", copied.ID)
		}
		b.Want(t, "wc -l <runs; "+diskMiB, "1\n128")
	})

	t.Run("NoProcessWithSudoReachesASessionWithout", func(t *testing.T) {
		b := newBox(t)
		snapshot := b.CLI(t, "snapshot", "create", b.ID)
		for _, create := range []protocol.CreateRequest{{Sudo: new(false)}, {ReadOnlyRoot: true}} {
			create.Snapshot = snapshot
			WantCode(t, Failure(b.Client.CreateSession(Bounded(t), create)), protocol.ErrRestartRequired, "sudo")
		}
		hardened := u.NewBox(t, protocol.CreateRequest{Snapshot: snapshot, Sudo: new(false), Restart: true})
		hardened.Want(t, "cat file", "saved")
		again := protocol.CreateRequest{Snapshot: b.CLI(t, "snapshot", "create", hardened.ID), Sudo: new(false)}
		u.NewBox(t, again).Want(t, "cat file", "saved")
	})
}
