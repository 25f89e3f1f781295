package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/e2e/servers"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// What Linux does for a microVM, Berth has to arrange for a sandbox.

func TestSandboxKeepsToItsSize(t *testing.T) {
	UseDriver(t, GVisor)
	u := startUp(t, t.TempDir())
	size := protocol.CreateRequest{Limits: protocol.Limits{VCPUs: 3, MemoryMiB: 192, DiskMiB: 64}}
	neighbour := u.NewBox(t, size)
	terminal := u.OpenShell(t, neighbour.ID, "main")
	terminal.Run("STATE=unharmed")

	t.Run("free and nproc show it", func(t *testing.T) {
		const show = `nproc; grep -c ^processor /proc/cpuinfo; free -m | awk '/^Mem/ { print $2 }'`
		neighbour.Want(t, show, "3\n3\n192")
		u.Pause(t, neighbour.ID)
		neighbour.Want(t, show, "3\n3\n192")
	})

	t.Run("the disk's limit covers /tmp", func(t *testing.T) {
		b := u.NewBox(t, size)
		b.Want(t, "head -c 40M /dev/zero > half", "")
		if result := b.Result(t, Job{Command: "head -c 40M /dev/zero > /tmp/half"}); !strings.Contains(result.Stderr,
			"No space left") {
			t.Errorf("got %+v", result)
		}
		b.Want(t, "rm half; head -c 40M /dev/zero > /tmp/half", "")
	})

	t.Run("ordinary overuse of memory ends only the command", func(t *testing.T) {
		b := u.NewBox(t, size)
		bystander := b.Begin(t, Job{Command: "sleep 1000", Background: true})
		WantEnding(t, b.Result(t, Job{Command: hoard}), protocol.StatusOutOfMemory, -1)
		b.AwaitProcess(t, b.ID, bystander, "still runs", func(p *protocol.Process) bool {
			return p.Status == protocol.StatusRunning
		})
		b.Want(t, `python3 -c 'print(len(b"x" * 100_000_000))'`, "100000000")
	})

	t.Run("root that hides its overuse ends only its session", func(t *testing.T) {
		needCgroup(t, vmmOf(t, OnlyMachine(t, u.Daemon)))
		b := u.NewBox(t, size)
		b.Want(t, "echo stored > state", "")
		u.Pause(t, b.ID)
		hide := mountCommand("/dev/null", "/proc/meminfo", "", unix.MS_BIND, "")
		WantEnding(t, b.Result(t, Job{User: "root", Command: hide + hoard}), protocol.StatusLost, -1)
		crashed := u.AwaitState(t, b.ID, protocol.StateCrashed)
		if crashed.Reason != protocol.ReasonVMMKilled || !strings.Contains(crashed.Detail, "memory") {
			t.Errorf("the session crashed with %s: %s", crashed.Reason, crashed.Detail)
		}
		u.CLI(t, "resume", b.ID)
		b.Want(t, "cat state", "stored")
	})

	t.Run("root that fills memory with files is stopped", func(t *testing.T) {
		b := u.NewBox(t, size)
		// Without exec the shell, which is larger, is killed first, and head still holds the file after the result.
		fill := mountCommand("tmpfs", "/mnt", "tmpfs", 0, "size=2g") + "exec head -c 1500M /dev/zero > /mnt/fill"
		WantEnding(t, b.Result(t, Job{User: "root", Command: fill}), protocol.StatusOutOfMemory, -1)
		// No command has room to run until the file has gone.
		Must(t, b.Client.RemoveFile(Bounded(t), b.ID, "/mnt/fill", client.AsUser("root")))
		b.Want(t, `python3 -c 'print(len(b"x" * 100_000_000))'`, "100000000")
	})

	terminal.Want("echo $STATE", "unharmed")
	terminal.WantSameSocket()
}

// hoard takes 1.5 GB unless it is stopped.
const hoard = `python3 -c 'held = [b"x" * 1_000_000 for _ in range(1500)]'`

// mountCommand returns the start of a command, whose rest runs if a mount succeeds. The template has no mount(8).
func mountCommand(source, target, kind string, flags int, options string) string {
	const call = `python3 -c 'import ctypes; exit(ctypes.CDLL(None).mount(b%q, b%q, b%q, %d, b%q))' && `
	return fmt.Sprintf(call, source, target, kind, flags, options)
}

func needCgroup(t *testing.T, pid int) {
	memberships, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	Must(t, err)
	if !strings.Contains(string(memberships), "/berth-machines/") {
		servers.Lacking(t, "a user who can make cgroups")
	}
}
