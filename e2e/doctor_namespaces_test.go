package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
)

// withoutUserNamespaces returns what berth prints before it fails, in a user namespace that may have no others.
func withoutUserNamespaces(t *testing.T, args ...string) string {
	t.Helper()
	cmd := Berth(t, append(args, "--data", t.TempDir(), "--driver", "gvisor")...)
	const script = `echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"`
	cmd.Args = append([]string{"sh", "-c", script, "sh", cmd.Path}, cmd.Args[1:]...)
	cmd.Path = "/bin/sh"
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER, Pdeathsig: syscall.SIGKILL,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	output, err := cmd.CombinedOutput()
	if err == nil {
		t.Fatalf("berth %s succeeded: %s", args[0], output)
	}
	return string(output)
}

func TestSystemWithoutUserNamespacesIsToldTheFix(t *testing.T) {
	sharedUp(t) // which builds the default template, as nothing in that namespace could
	const fix = "`sudo sysctl -w user.max_user_namespaces=15000`"
	if output := withoutUserNamespaces(t, "doctor"); !strings.Contains(output, fix) {
		t.Errorf("berth doctor printed: %s", output)
	}
	if output := withoutUserNamespaces(t, "up", "--listen", "127.0.0.1:0"); !strings.Contains(output, fix) {
		t.Errorf("berth up printed: %s", output)
	}
}
