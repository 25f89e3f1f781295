//go:build containers

package e2e

import (
	"archive/tar"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func init() { Patience = 20 * time.Minute }

// imageFiles makes base.tar of a few of the session's programs, and a Dockerfile that adds a server.
// That answers with the number of requests that it has had.
const imageFiles = `set -e
programs='/bin/sh /usr/bin/bash /usr/bin/cat /usr/bin/perl /usr/bin/sleep'
tar -chPf base.tar --transform 's,^/,,' $programs $(ldd $programs | grep -o '/lib[^ ]*' | sort -u)
mkdir app
cat >app/server.pl <<'END'
socket(S, 2, 1, 0); bind(S, pack("Snx12", 2, 8000)); listen(S, 9);
while (accept(C, S)) {
	while (<C>) { last if /^\r?$/ }
	print C "HTTP/1.0 200 OK\r\n\r\nrequest ", ++$count;
	close C;
}
END
cat >app/Dockerfile <<'END'
FROM localhost/base
COPY server.pl /
RUN echo built >/built
CMD ["perl", "/server.pl"]
END`

type engine struct {
	name, command string
	// driver asks for the storage driver.
	driver string
	port   int
}

var engines = []engine{
	{"docker", "docker", "{{.Driver}}", 8001},
	{"podman", "sudo podman", "{{.Store.GraphDriverName}}", 8002},
	{"rootless podman", "podman", "{{.Store.GraphDriverName}}", 8003},
}

func (e engine) run(arguments string) string {
	return e.command + " run --rm --pull never " + arguments
}

func TestContainerEngines(t *testing.T) {
	useMicroVMs(t)
	o := startOutside(t, "BERTH_PACKAGES_MODE=allowed")
	o.CLI(t, "template", "build", "containers")
	b := o.NewBox(t, protocol.CreateRequest{
		Template: "containers", Env: o.env(), Network: &protocol.Network{Allow: []string{"web.berth.test"}},
		IdleTimeout: Duration(time.Hour), CheckpointInterval: Duration(0),
	})
	b.Want(t, imageFiles, "")

	for _, e := range engines {
		t.Run(e.name, func(t *testing.T) {
			t.Run("builds and runs", func(t *testing.T) { e.testBuild(t, b) })
			t.Run("is under the allow-list", func(t *testing.T) { e.testAllowList(t, b, o) })
			t.Run("publishes a port, through a pause", func(t *testing.T) { e.testPort(t, b) })
		})
	}
	t.Run("the session's limits cover a container", func(t *testing.T) { testContainerLimits(t, b) })
	t.Run("images outlast a fork, a restart and a rescue", func(t *testing.T) {
		fork := Box{Site: b.Site, ID: b.CLI(t, "fork", b.ID)}
		fork.Want(t, "curl -sS localhost:8001", "request 3")
		b.CLI(t, "restart", fork.ID)
		b.Pause(t, fork.ID)
		b.CLI(t, "rescue", fork.ID)
		for _, e := range engines {
			fork.Want(t, e.run("localhost/app cat /built"), "built")
		}
	})
	t.Run("a session without sudo cannot start the daemon", func(t *testing.T) {
		hardened := o.NewBox(t, protocol.CreateRequest{Template: "containers", Sudo: new(false)})
		wantFailure(t, hardened, Job{Command: "docker ps"}, "sudo")
		hardened.Want(t, "pgrep -c dockerd || true", "0")
	})
}

func (e engine) testBuild(t *testing.T, b Box) {
	b.Want(t, fmt.Sprintf("%[1]s import base.tar localhost/base >&2 && %[1]s build -t localhost/app app >&2",
		e.command), "")
	b.Want(t, e.run("localhost/app cat /built"), "built")
	b.Want(t, e.command+" info --format '"+e.driver+"' | grep -o ^overlay", "overlay")
}

func (e engine) testAllowList(t *testing.T, b Box, o *outside) {
	const get = `localhost/app bash -c 'exec 3<>/dev/tcp/$0/$1 &&
		printf "GET $2 HTTP/1.0\r\nHost: $0\r\n\r\n" >&3 && cat <&3' `
	b.Want(t, e.run(get+"web.berth.test $PLAIN /allowed | tail -n 1"), "web.berth.test")
	wantFailure(t, b, Job{Command: e.run(get + "other.berth.test $PLAIN /denied")}, "other.berth.test")
	o.wantNoRequest(t, "/denied")
	if !slices.ContainsFunc(b.Session(t, b.ID).Refusals, func(r protocol.Refusal) bool {
		return r.Target == "other.berth.test"
	}) {
		t.Error("the session does not show the refusal")
	}
}

func (e engine) testPort(t *testing.T, b Box) {
	b.Want(t, fmt.Sprintf("%s run --detach --publish %d:8000 localhost/app >&2", e.command, e.port), "")
	b.Want(t, fmt.Sprint("curl -s --retry 30 --retry-all-errors localhost:", e.port), "request 1")
	Eventually(t, "the port is listed", func() bool {
		ports, err := b.Client.Ports(Bounded(t), b.ID)
		Must(t, err)
		return slices.Contains(ports, e.port)
	})
	preview, err := b.Client.CreatePreview(Bounded(t), b.ID, protocol.PreviewRequest{Port: e.port})
	Must(t, err)
	b.Pause(t, b.ID)
	wantPreview(t, curlPreview(t, "--location", "--cookie", "", preview.URL), "request 2")
}

func testContainerLimits(t *testing.T, b Box) {
	usage := func() *protocol.Usage {
		u, err := b.Client.Usage(Bounded(t), b.ID)
		Must(t, err)
		return u
	}
	docker := engines[0]
	before := usage()
	b.Want(t, `docker run localhost/app perl -e '1 while (times)[0] < 30; open F, ">/large"; print F "x" x 50e6'`, "")
	Eventually(t, "its CPU time and its file count", func() bool {
		now := usage()
		return now.CPUSeconds > before.CPUSeconds+30 && now.DiskUsedBytes > before.DiskUsedBytes+45e6
	})

	const hog = `localhost/app perl -e 'push @kept, "x" x 1e7 while 1'; echo $?`
	b.Want(t, docker.run("--memory 32m "+hog), "137")
	b.Want(t, docker.run(hog), "137")
	b.Want(t, "grep -c '^oom [1-9]' /sys/fs/cgroup/memory.events.local", "1")

	b.CLI(t, "update", b.ID, "--processes", "300")
	const forks = `localhost/app perl -e 'for (1..300) { $p = fork // die "refused"; $p or sleep 999 }'`
	wantFailure(t, b, Job{Command: docker.run(forks)}, "refused")
	b.CLI(t, "update", b.ID, "--processes", "1024")
}

func TestContainerModulesInAnImageWithoutKmod(t *testing.T) {
	useMicroVMs(t)
	u := startUp(t, t.TempDir())
	files := client.BuildOptions{Image: dockerSave(t, shellLessImage(t,
		tar.Header{Name: "var/lib/docker/kept", Mode: 0o644}))}
	Must(t, Failure(u.Client.BuildTemplate(Bounded(t), "bare", protocol.Recipe{}, files)))
	b := u.NewBox(t, protocol.CreateRequest{Template: "bare"})

	b.Prints(t, Job{Argv: strings.Fields("modprobe -a bridge veth nf_tables tun fuse xt_MASQUERADE")}, "")
	b.Prints(t, Job{Argv: strings.Fields("cat /dev/loop0 /sys/module/loop/initstate")}, "live")
	b.Prints(t, Job{Argv: strings.Fields("cat /sys/module/nf_nat/initstate /var/lib/docker/kept")}, "live")
	wantFailure(t, b, Job{Argv: []string{"modprobe", "absent"}}, `no module "absent"`)
}

func TestContainerStoresHideNothing(t *testing.T) {
	useMicroVMs(t)
	u := startUp(t, t.TempDir())
	recipe := protocol.Recipe{Dockerfile: "FROM default\nRUN install -d -o user -m 750 /var/lib/containerd"}
	Must(t, Failure(u.Client.BuildTemplate(Bounded(t), "owned", recipe, client.BuildOptions{})))
	b := u.NewBox(t, protocol.CreateRequest{Template: "owned"})
	b.Want(t, "findmnt -no FSTYPE /var/lib/containerd; stat -c '%U %a' /var/lib/containerd", "ext4\nuser 750")

	b.Prints(t, Job{User: "root", Command: `set -e
		echo earlier >/var/lib/docker/file; umount /var/lib/docker; echo later >/var/lib/docker/file`}, "")
	b.CLI(t, "restart", b.ID)
	b.Want(t, "cat /var/lib/docker.old/file /var/lib/docker/file", "earlier\nlater")
}

func TestContainerTemplateAsAnEarlierStageOnGVisor(t *testing.T) {
	UseDriver(t, GVisor)
	u := startUp(t, t.TempDir(), "BERTH_DRIVER=auto", "BERTH_ACCELERATOR=emulated")
	engine := protocol.Recipe{From: "default", Isolation: protocol.IsolationMicroVM}
	Must(t, Failure(u.Client.BuildTemplate(Bounded(t), "engine", engine, client.BuildOptions{})))
	staged := protocol.Recipe{Dockerfile: `FROM engine AS tools
		RUN echo made >/workspace/made
		FROM default
		COPY --from=tools /workspace/made /workspace/`}
	Must(t, Failure(u.Client.BuildTemplate(Bounded(t), "staged", staged, client.BuildOptions{})))
	b := u.NewBox(t, protocol.CreateRequest{Template: "staged", Isolation: protocol.IsolationGVisor})
	b.Want(t, "cat made", "made")
}

func TestContainerFilesOfABuildAreKept(t *testing.T) {
	useMicroVMs(t)
	u := startUp(t, t.TempDir())
	const dockerfile = `FROM default
RUN --mount=type=tmpfs,target=/mnt findmnt /mnt && mkdir /var/lib/docker && echo kept >/var/lib/docker/image`
	recipe := protocol.Recipe{Dockerfile: dockerfile}
	Must(t, Failure(u.Client.BuildTemplate(Bounded(t), "filled", recipe, client.BuildOptions{})))
	u.NewBox(t, protocol.CreateRequest{Template: "filled"}).Want(t, "cat /var/lib/docker/image", "kept")
}
