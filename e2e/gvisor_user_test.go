package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// ordinaryID is the user and the group that root's tests start berth as. It needs no account.
const ordinaryID = 54321

// installForAnyone returns a new folder with berth and gVisor, since the checkout may be closed to other users.
func installForAnyone(t *testing.T) string {
	home, err := os.MkdirTemp("", "berth-user-")
	Must(t, err)
	t.Cleanup(func() { Must(t, os.RemoveAll(home)) })
	Must(t, os.CopyFS(filepath.Join(home, "gvisor"), os.DirFS(builtGVisor(t))))
	program, err := os.ReadFile(Binary(t))
	Must(t, err)
	Must(t, os.WriteFile(filepath.Join(home, "berth"), program, 0o755))
	return home
}

// startUpAsOrdinaryUser gives the home to such a user, unless the tests run as one.
func startUpAsOrdinaryUser(t *testing.T, home, data string) *Up {
	cmd := Berth(t, "up", "--data", data, "--listen", "127.0.0.1:0", "BERTH_CACHE="+filepath.Join(home, "cache"))
	cmd.Path = filepath.Join(home, "berth")
	cmd.Dir = home
	cmd.Env = append(cmd.Env, "HOME="+home)
	if os.Geteuid() == 0 {
		Must(t, filepath.WalkDir(home, func(path string, _ fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			return os.Lchown(path, ordinaryID, ordinaryID)
		}))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: ordinaryID, Gid: ordinaryID}}
	}
	d := launchCommand(t, cmd)
	d.ShowLogOnFailure(t)
	t.Cleanup(d.Kill)
	return awaitUp(t, d, data)
}

func TestStoryAsAnOrdinaryUser(t *testing.T) {
	UseDriver(t, GVisor)
	home := installForAnyone(t)
	data := filepath.Join(home, "data")
	first := startUp(t, data)
	inherited := first.CLI(t, "create")
	first.OpenShell(t, inherited, "main").Run("STATE=stored; echo secret | sudo install -m 600 /dev/stdin /root/file")
	first.Interrupt(t)

	u := startUpAsOrdinaryUser(t, home, data)
	t.Run("a session that another user's host stored wakes", func(t *testing.T) {
		u.OpenShell(t, inherited, "main").
			Want("echo $STATE $(sudo cat /root/file) $(cat /root/file 2>/dev/null || echo refused)",
				"stored secret refused")
		u.CLI(t, "rm", inherited)
	})

	// A size of its own is booted by this user, and not restored from what the other stored.
	t.Run("a session boots", func(t *testing.T) {
		b := u.NewBox(t, protocol.CreateRequest{Limits: protocol.Limits{MemoryMiB: 320}})
		b.Want(t, "sudo install -o 12 -g 34 /dev/null owned; stat -c %u:%g owned", "12:34")
		WantEnding(t, b.Result(t, Job{Command: hoard}), protocol.StatusOutOfMemory, -1)
	})

	p := arrive(t, u.Site)
	p.walkAway(t, u.Daemon)
	p.comeBack(t)
	p.writeAndPause(t, 2)
	p.Want("sudo whoami", "root")
	p.WantSameSocket()
	u.Interrupt(t)
}
