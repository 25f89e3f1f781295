//go:build linux

package gvisor

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
)

// Every command runs in the sandbox's folder, and names what is there through this. The real path may be too long
// for a socket, have commas, and lie in folders that the sandbox's user cannot enter.
const here = "/proc/self/cwd"

// Folders in a sandbox's folder.
const (
	programsFolder = "programs"
	stateFolder    = "state"
	emptyFolder    = "empty"
	checkpointLink = "checkpoint"
)

// Flags that load all of a bundle's checkpoint, or only its root's files.
const (
	restoreAll   = "--image-path=" + here + "/" + checkpointLink
	restoreFiles = "--fs-restore-image-path=" + here + "/" + checkpointLink + "/" + rootPrefix
)

var runscFlags = []string{
	"--platform=systrap",
	// The sandbox has no device but its own loopback, opens none of the host's files, and is nobody to the host.
	"--network=none", "--directfs=false", "--gofer-network-namespace=new",
	"--root=" + here + "/" + stateFolder, "--overlay2=root:dir=" + here,
	// Berth confines it, and the agent keeps process trees in its own cgroups.
	"--ignore-cgroups", "--in-sandbox-cgroup=v2", "--host-settings=ignore",
	// These make it a machine: sudo works, root has raw sockets on loopback, and init ignores stray signals.
	"--allow-suid", "--net-raw", "--signal-unkillable-policy=linux",
	// Paths and the user differ from host to host. The platform's version stands for all that may not.
	"--restore-spec-validation=ignore",
	"--allow-rootfs-tar-annotation", "--tar-timestamp-resolution=nanoseconds",
	"--panic-log=/proc/self/fd/2",
}

// capabilities is all that Linux has. They are the guest's, and mean nothing on the host.
var capabilities = strings.Fields(`CAP_CHOWN CAP_DAC_OVERRIDE CAP_DAC_READ_SEARCH CAP_FOWNER CAP_FSETID CAP_KILL
	CAP_SETGID CAP_SETUID CAP_SETPCAP CAP_LINUX_IMMUTABLE CAP_NET_BIND_SERVICE CAP_NET_BROADCAST CAP_NET_ADMIN
	CAP_NET_RAW CAP_IPC_LOCK CAP_IPC_OWNER CAP_SYS_MODULE CAP_SYS_RAWIO CAP_SYS_CHROOT CAP_SYS_PTRACE CAP_SYS_PACCT
	CAP_SYS_ADMIN CAP_SYS_BOOT CAP_SYS_NICE CAP_SYS_RESOURCE CAP_SYS_TIME CAP_SYS_TTY_CONFIG CAP_MKNOD CAP_LEASE
	CAP_AUDIT_WRITE CAP_AUDIT_CONTROL CAP_SETFCAP CAP_MAC_OVERRIDE CAP_MAC_ADMIN CAP_SYSLOG CAP_WAKE_ALARM
	CAP_BLOCK_SUSPEND CAP_AUDIT_READ CAP_PERFMON CAP_BPF CAP_CHECKPOINT_RESTORE`)

// bundle describes one sandbox, and is the folder from which runsc makes it.
type bundle struct {
	// dir does not exist before write, and has no links in its path.
	dir      string
	programs programs
	shape    runtime.Shape
	// volumeMiB is the size of its writable volumes.
	volumeMiB int
	// cpuPercent is as in [runtime.Spec].
	cpuPercent int
	// root and agentImage are the paths of two EROFS images.
	root, agentImage string
	// checkpoint, unless empty, is the folder that the sandbox is loaded from.
	checkpoint string
	// args follow the agent's own name.
	args []string
	// mounts and annotations come on top of those that every sandbox has.
	mounts      []specs.Mount
	annotations map[string]string
	// folders are empty ones in dir, for those mounts.
	folders []string
}

func (b bundle) path(name string) string { return filepath.Join(b.dir, name) }

// mostSavedBytes bounds what is taken from the sandbox, which chooses the sizes. Its kernel's own state is
// within its memory on the host, and takes more room when it is written out.
func (b bundle) mostSavedBytes() int64 {
	const stateTimes, spareMiB = 8, 4096
	return int64(stateTimes*b.shape.MemoryMiB+2*(b.shape.DiskMiB+b.volumeMiB)+spareMiB) << 20
}

// timeout bounds the wait for the sandbox to load or write all that it may hold.
func (b bundle) timeout() time.Duration {
	mostMiB := b.shape.MemoryMiB + b.shape.DiskMiB + b.volumeMiB
	return controlTimeout + time.Duration(mostMiB)*time.Second/slowestMiBPerSecond
}

// id is read by our main of gVisor's kernel, for the size that the guest sees.
func (b bundle) id() string {
	return fmt.Sprintf("berth-%dcpu-%dmib", b.shape.VCPUs, b.shape.MemoryMiB)
}

// runsc returns the command line of a verb and its flags.
func (b bundle) runsc(verb ...string) []string {
	return slices.Concat([]string{b.programs.path(runscProgram)}, runscFlags, verb, []string{b.id()})
}

// environment is all that runsc and the keeper get.
func environment() []string {
	return []string{"GVISOR_SIDECAR_BINARIES_DIR=" + here + "/" + programsFolder}
}

func (b bundle) write() error {
	for _, dir := range []string{b.dir, b.path(emptyFolder)} {
		if err := makeOpenFolder(dir); err != nil {
			return err
		}
	}
	for _, name := range b.folders {
		if err := makeOpenFolder(b.path(name)); err != nil {
			return err
		}
	}
	if err := b.programs.linkInto(b.path(programsFolder)); err != nil {
		return err
	}
	if b.checkpoint != "" {
		if err := os.Symlink(b.checkpoint, b.path(checkpointLink)); err != nil {
			return err
		}
	}
	config, err := json.Marshal(b.spec())
	if err != nil {
		return err
	}
	return os.WriteFile(b.path("config.json"), config, 0o600)
}

func (b bundle) spec() specs.Spec {
	const rootfs = "dev.gvisor.spec.rootfs."
	annotations := map[string]string{
		rootfs + "source": b.root, rootfs + "type": "erofs",
		// This says only that the writable layer is a file. The flag says where.
		rootfs + "overlay": "dir=/tmp", rootfs + "options": fmt.Sprintf("size=%dm", b.shape.DiskMiB),
	}
	maps.Copy(annotations, b.annotations)
	readOnly := []string{"ro"}
	mounts := []specs.Mount{
		{Destination: devices.AgentMount, Type: "erofs", Source: b.agentImage, Options: readOnly},
		{Destination: devices.TemplateMount, Type: "erofs", Source: b.root, Options: readOnly},
		// runsc makes a writable layer only for a sandbox that has some folder of the host's.
		{Destination: devices.EmptyMount, Type: "bind", Source: b.path(emptyFolder), Options: readOnly},
	}
	return specs.Spec{
		Version: specs.Version, Hostname: "berth", Annotations: annotations,
		Root:   &specs.Root{Path: b.path(emptyFolder)},
		Mounts: append(mounts, b.mounts...),
		Process: &specs.Process{
			Args: append([]string{path.Join(devices.AgentMount, devices.AgentProgram)}, b.args...), Cwd: "/",
			Capabilities: &specs.LinuxCapabilities{
				Bounding: capabilities, Effective: capabilities, Permitted: capabilities,
			},
			Rlimits: []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: 1 << 16, Hard: 1 << 20}},
			// A host that runs out of memory gives up a sandbox before anything of its own.
			OOMScoreAdj: new(1000),
		},
		Linux: namespaces(),
	}
}

// namespaces gives an ordinary user's sandbox a user namespace, in which that user is the only one.
func namespaces() *specs.Linux {
	if os.Geteuid() == 0 {
		return &specs.Linux{}
	}
	return &specs.Linux{
		Namespaces:  []specs.LinuxNamespace{{Type: specs.UserNamespace}},
		UIDMappings: []specs.LinuxIDMapping{{HostID: uint32(os.Geteuid()), Size: 1}},
		GIDMappings: []specs.LinuxIDMapping{{HostID: uint32(os.Getegid()), Size: 1}},
	}
}
