package e2e

import (
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// bareContainer does what an engine does: an overlay, namespaces, a veth on a bridge, a cgroup and a new root.
const bareContainer = `set -e
cd /var/lib/docker
mkdir -p lower/usr lower/old lower/proc upper work root /sys/fs/cgroup/engine
cp -P /lib /lib64 lower
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay root
ip link add bridge0 type bridge
echo 0 >/sys/fs/cgroup/engine/cgroup.procs
exec unshare --mount --net --pid --fork sh -ec '
	ip link add inside type veth peer name outside
	mount --bind /usr root/usr
	cd root
	pivot_root . old
	echo contained >/made
	cat /made'`

func useMicroVMs(t *testing.T) {
	if Driver() == GVisor {
		UseDriver(t, EmulatedQEMU)
	}
}

// wantFailure runs a command that must fail, and say something.
func wantFailure(t *testing.T, b Box, job Job, says string) {
	t.Helper()
	result := b.Result(t, job)
	if result.ExitCode == nil || *result.ExitCode == 0 || !strings.Contains(result.Stderr, says) {
		t.Errorf("%s%q: got %+v, want a failure with %q", job.Command, job.Argv, result, says)
	}
}

// make test-containers has the same with real engines.
func TestMicroVMHasWhatContainersAskOfTheKernel(t *testing.T) {
	useMicroVMs(t)
	u := startUp(t, t.TempDir())
	b := u.NewBox(t, NoCheckpoints())
	asRoot := func(command string) Job { return Job{User: "root", Command: command} }

	t.Run("modules load by name, and when they are used", func(t *testing.T) {
		b.Prints(t, asRoot("modprobe -a bridge veth nf_tables tun fuse"), "")
		b.Prints(t, asRoot("modprobe -n -a br_netfilter nft_compat xt_MASQUERADE xt_addrtype squashfs binfmt_misc"), "")
		b.Prints(t, asRoot("truncate -s 1M /tmp/disk && losetup --find --show /tmp/disk"), "/dev/loop0")
		b.Want(t, "stat -c '%a %G' /dev/fuse /dev/net/tun /dev/loop0 /dev/loop-control /dev/mqueue /run/user/1000",
			"666 root\n666 root\n660 disk\n660 disk\n1777 root\n700 user")
	})
	t.Run("a container runs, within the session's limits", func(t *testing.T) {
		b.Prints(t, asRoot(bareContainer), "contained")
		b.CLI(t, "update", b.ID, "--processes", "99")
		b.Want(t, "cd /sys/fs/cgroup; cat pids.max cgroup.controllers /proc/1/cgroup; findmnt -no PROPAGATION /",
			"99\ncpuset cpu io memory pids\n0::/..\nshared")
	})
	t.Run("a session without root gets no more of the kernel", func(t *testing.T) {
		hardened := u.NewBox(t, protocol.CreateRequest{Sudo: new(false), ReadOnlyRoot: true})
		u.Pause(t, hardened.ID)
		hardened.Want(t, `cd /proc/sys/kernel; cat modprobe modules_disabled; stat -c %a /dev/fuse /dev/net/tun
			grep -o '/var/lib/docker ext4 r.' /proc/mounts`, "1\n600\n600\n/var/lib/docker ext4 ro")
	})
}

func TestGVisorSaysWhatToAskForInPlaceOfModules(t *testing.T) {
	UseDriver(t, GVisor)
	b := startUp(t, t.TempDir()).NewBox(t, protocol.CreateRequest{})
	const advice = "isolation: microvm"
	wantFailure(t, b, Job{Command: "sudo modprobe bridge"}, advice)
	wantFailure(t, b, Job{User: "root", Argv: []string{"bash", "-c", "exec -a modprobe /proc/1/exe tun"}}, advice)
	if said := b.OpenShell(t, b.ID, "main").Run("docker ps"); !strings.Contains(said, advice) {
		t.Errorf("the terminal shows %q", said)
	}
}
