package e2e

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestSessionSurvivesItsLimits(t *testing.T) {
	u := sharedUp(t)
	neighbour := u.NewBox(t, protocol.CreateRequest{})
	b := u.NewBox(t, protocol.CreateRequest{
		Limits: protocol.Limits{VCPUs: 2, MemoryMiB: 256, DiskMiB: 64, Processes: 40, CPUSeconds: 600},
	})
	b.Want(t, "nproc", "2")
	survives := func(name string, abuse func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			abuse(t)
			b.Want(t, "echo alive > alive; cat alive", "alive")
			neighbour.Want(t, "echo unharmed", "unharmed")
		})
	}
	survives("memory", func(t *testing.T) {
		const allocate = `python3 -c 'b"x" * 2**30'`
		for _, request := range []Job{
			{Command: allocate}, {Command: "echo so far; " + allocate + "; exit", Shell: "named"},
		} {
			if result := b.Result(t, request); result.Status != protocol.StatusOutOfMemory ||
				result.PeakMemoryBytes < 64<<20 {
				t.Errorf("got %+v", result)
			}
		}
	})
	survives("a fork bomb", func(t *testing.T) {
		bomb := b.Begin(t, Job{Command: `bomb() { while :; do bomb & done; }; bomb & exec sleep 300`})
		Eventually(t, "forks fail", func() bool {
			process, err := b.Client.Process(Bounded(t), b.ID, bomb)
			return err == nil && process.StderrBytes > 0
		})
		WantCode(t, Failure(b.Client.StartProcess(Bounded(t), b.ID, Job{Command: "true"})), protocol.ErrLimitExceeded,
			"limits.processes")
		neighbour.Want(t, "echo meanwhile", "meanwhile")
		Must(t, Failure(b.Client.KillProcess(Bounded(t), b.ID, bomb)))
		WantEnding(t, b.Wait(t, bomb), protocol.StatusKilled, -1)
		Eventually(t, "the bomb has gone", func() bool {
			return Failure(b.Client.StartProcess(Bounded(t), b.ID, Job{Command: "true"})) == nil
		})
	})
	survives("a full disk", func(t *testing.T) {
		Must(t, b.Put(t, "kept", "old"))
		if result := b.Result(t, Job{
			Command: "head -c 8M /dev/zero > room; ln kept twin; fallocate -l 1G fill; cat /dev/zero > more",
		}); !strings.Contains(result.Stderr, "No space left") {
			t.Errorf("got %+v", result)
		}
		WantCode(t, b.Put(t, "kept", strings.Repeat("new", 2<<20)), protocol.ErrDiskFull, "kept")
		// A file with two names is overwritten in place. There is now room for its draft, but not for it as well.
		b.Want(t, "rm room", "")
		WantCode(t, b.Put(t, "kept", strings.Repeat("new", 2<<20)), protocol.ErrDiskFull, "kept")
		b.Pause(t, b.ID)
		b.Want(t, "head -c 9 kept; rm fill more", "old")
	})
	survives("CPU seconds", func(t *testing.T) {
		result := b.Result(t, Job{Command: "yes > /dev/null & yes > /dev/null", CPUSeconds: 1})
		if result.Status != protocol.StatusCPULimit || result.CPUSeconds < 1 {
			t.Errorf("got %+v", result)
		}
		WantCode(t, Failure(b.Client.StartProcess(Bounded(t), b.ID, Job{Command: "true", CPUSeconds: 601})),
			protocol.ErrLimitExceeded, "600")
	})
}

func TestHardenedProfile(t *testing.T) {
	b := sharedUp(t).NewBox(t, protocol.CreateRequest{ReadOnlyRoot: true})
	check := func() {
		t.Helper()
		b.Want(t,
			`sudo -n true 2>/dev/null || unshare -Ur true 2>/dev/null || `+
				`grep -E '^(Cap(Eff|Bnd)|NoNewPrivs)' /proc/self/status | xargs`,
			"CapEff: 0000000000000000 CapBnd: 0000000000000000 NoNewPrivs: 1")
		b.Prints(t, Job{
			Shell: "named",
			Command: `for dir in /workspace /tmp ~ /var/tmp /dev/shm /run/lock; do touch $dir/x 2>/dev/null && ` +
				`echo $dir; done; true`,
		}, "/workspace\n/tmp\n/dev/shm")
		WantCode(t, Failure(b.Client.StartProcess(Bounded(t), b.ID, Job{Command: "true", User: "0"})),
			protocol.ErrPermissionDenied, "sudo")
		WantCode(t, b.Put(t, "file", "x", client.AsUser("root")), protocol.ErrPermissionDenied, "sudo")
		WantCode(t, b.Put(t, "/home/user/file", "x"), protocol.ErrPermissionDenied, "read-only")
		Must(t, b.Put(t, "file", "x"))
	}
	check()
	if session := b.Pause(t, b.ID); session.Sudo || !session.ReadOnlyRoot {
		t.Errorf("the session shows %+v", session)
	}
	check()
	b.OpenShell(t, b.ID, "main").Want("cat file; echo", "x")

	writable := sharedUp(t).NewBox(t, protocol.CreateRequest{Sudo: new(false)})
	writable.Want(t, "touch ~/file && ! sudo -n true 2>/dev/null", "")
}

func TestCPUShareIsKeptByAHostCgroup(t *testing.T) {
	u := sharedUp(t)
	session, err := u.Client.CreateSession(Bounded(t), protocol.CreateRequest{Limits: protocol.Limits{CPUPercent: 50}})
	if errors.Is(err, protocol.ErrLimitExceeded) {
		WantCode(t, err, protocol.ErrLimitExceeded, "cannot be enforced")
		servers.Lacking(t, "a user who can make cgroups: %v", err)
	}
	Must(t, err)
	u.Pause(t, session.ID)
	Box{Site: u.Site, ID: session.ID}.Want(t, "echo awake", "awake")
	files := wantCPUQuota(t, u, "50000")
	Must(t, u.Client.DeleteSession(Bounded(t), session.ID))
	for _, path := range files {
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s is left", path)
		}
	}
}

// wantCPUQuota checks the cgroup that a host's first machine is in, and returns the files that may hold its quota.
func wantCPUQuota(t *testing.T, u *Up, microseconds string) (files []string) {
	t.Helper()
	memberships, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", vmmOf(t, u.Machines()[0])))
	Must(t, err)
	group := cpuCgroup.FindSubmatch(memberships)
	if group == nil {
		t.Fatalf("the VMM has no cgroup for its CPU:\n%s", memberships)
	}
	v1 := fmt.Sprintf("/sys/fs/cgroup/cpu%s/cpu.cfs_quota_us", group[1])
	v2 := fmt.Sprintf("/sys/fs/cgroup%s/cpu.max", group[1])
	quota1, _ := os.ReadFile(v1)
	quota2, _ := os.ReadFile(v2)
	if !strings.HasPrefix(string(quota1)+string(quota2), microseconds) {
		t.Errorf("the VMM's quota is %s%s, in the cgroups\n%s", quota1, quota2, memberships)
	}
	return []string{v1, v2}
}

var cpuCgroup = regexp.MustCompile(`(?m)^\d+:(?:cpu|cpu,cpuacct|):(/berth-machines/.*)$`)
