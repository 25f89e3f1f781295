package fast

import (
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// These hold the test runtime to its own promises, on which the other tests rest.

func TestGuestsHaveTheirOwnFilesAndPorts(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	one, other := u.NewBox(t, protocol.CreateRequest{}), u.NewBox(t, protocol.CreateRequest{})
	one.Want(t, "echo mine | tee /tmp/file > file; cat /workspace/file", "mine")
	other.Want(t, "ls -A /tmp /workspace | xargs", "/tmp: /workspace:")
	one.Want(t, "test -e "+u.Data+" || test -w /usr/bin || test -w /proc/sys/kernel/hostname || echo apart", "apart")
	one.Want(t, "grep CapEff /proc/self/status", "CapEff:\t0000000000000000")

	_, port, err := net.SplitHostPort(strings.TrimPrefix(u.URL, "http://"))
	Must(t, err)
	one.Want(t, "(: < /dev/tcp/127.0.0.1/"+port+") 2>/dev/null || echo refused", "refused")
}

func TestAPauseStopsProcessesAndACopyNeverLosesThem(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	b := u.NewBox(t, protocol.CreateRequest{})
	b.Want(t, "echo first > file", "")
	u.CLI(t, "snapshot", "create", b.ID, "quiet")
	sh := u.OpenShell(t, b.ID, "main")
	pid := sh.Run("echo later > file; echo $$")
	u.CLI(t, "snapshot", "create", b.ID, "busy")

	u.Pause(t, b.ID)
	if status, err := os.ReadFile("/proc/" + pid + "/status"); !strings.Contains(string(status), "State:\tT") {
		t.Errorf("the shell of a paused session is not stopped: %v\n%s", err, status)
	}
	sh.Want("echo $$ $(cat file)", pid+" later")
	u.NewBox(t, protocol.CreateRequest{Snapshot: "quiet"}).Want(t, "cat file", "first")
	u.Ask(t, u.Admin, "POST /v1/sessions", `{"snapshot": "busy"}`).WantProblem(t, protocol.ErrInternal)
	u.Await(t, "cannot copy processes")
}

func TestAVolumeKeepsWhatAGuestWrote(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	u.CLI(t, "volume", "create", "notes", "--size", "16M")
	mount := protocol.Mount{Name: "notes", Path: "/data"}
	writer := u.NewBox(t, protocol.CreateRequest{Volumes: []protocol.Mount{mount}})
	writer.Want(t, "echo kept > /data/file", "")
	Must(t, u.Client.DeleteSession(Bounded(t), writer.ID))
	mount.ReadOnly = true
	reader := u.NewBox(t, protocol.CreateRequest{Volumes: []protocol.Mount{mount}})
	reader.Want(t, "test -w /data/file || cat /data/file", "kept")
}

func TestNoProgramThatIsShippedHoldsTheTestRuntime(t *testing.T) {
	t.Parallel()
	packages := ListInCheckout(t, "go", "list", "-deps", "./gateway/cmd/berth", "./vmhost/cmd/berth-agent")
	if !slices.Contains(packages, ModulePath+"vmhost/internal/agent") {
		t.Fatalf("the agent is not among %v", packages)
	}
	for _, name := range packages {
		if strings.HasPrefix(name, ModulePath+"vmhost/testruntime") || name == ModulePath+"gateway/gatewaytest" {
			t.Errorf("%s is linked in", name)
		}
	}
}
