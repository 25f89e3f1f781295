//go:build linux

package firecracker

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/berth-sh/berth/vmhost/internal/runtime/cgroup"
	"github.com/berth-sh/berth/vmhost/internal/runtime/microvm"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestJailerArguments(t *testing.T) {
	const dir = "/data/a, b/s_1"
	id := cgroup.Name(dir)
	if id == cgroup.Name("/other/s_1") || len(id) > 64 || strings.Trim(id, "0123456789abcdef") != "" {
		t.Errorf("the id %q is shared, or not one that the jailer takes", id)
	}
	for version, memory := range map[int]string{1: "memory.limit_in_bytes", 2: "memory.max"} {
		spec := microvm.Spec{Dir: dir, VCPUs: 2, MemoryMiB: 320}
		j := &jail{program: "/opt/firecracker-v1", spec: spec, uid: 5000, cgroups: cgroup.Tree{Version: version}}
		want := fmt.Sprintf("--id|%s|--exec-file|/opt/firecracker-v1|--chroot-base-dir|%s|--uid|5000|--gid|5000|"+
			"--cgroup-version|%d|--parent-cgroup|berth-machines|--cgroup|%s=1073741824|--cgroup|pids.max=98|"+
			"--|--api-sock|api.sock|--level|Warning", id, dir, version, memory)
		if got := strings.Join(j.args(), "|"); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
		if got, want := j.root(), dir+"/firecracker-v1/"+id+"/root"; got != want {
			t.Errorf("the root is %s, want %s", got, want)
		}
	}
}

func TestHangupKills(t *testing.T) {
	stdin, hangup, err := os.Pipe()
	must(t, err)
	cmd := exec.Command("sleep", "60")
	cmd.Stdin = stdin
	must(t, cmd.Start())
	must(t, killOnHangup(stdin, cmd.Process.Pid))
	must(t, stdin.Close())
	must(t, hangup.Close())
	wantError(t, cmd.Wait(), "signal: killed")
}
