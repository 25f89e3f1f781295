//go:build linux

// Package gvisor sets the agent up as the first process of a gVisor sandbox. It intercepts the network, and does
// what gVisor's kernel leaves undone: it holds the workload to the session's memory.
package gvisor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/jsimonetti/rtnetlink/v2"
	"golang.org/x/sys/unix"

	"github.com/berth-sh/berth/vmhost/internal/agent"
	"github.com/berth-sh/berth/vmhost/internal/agent/system"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
	"github.com/berth-sh/berth/vmhost/internal/runtime/gvisor/largefiles"
)

// sandbox is the [agent.System] of a gVisor sandbox.
type sandbox struct {
	*system.System
	// template is the root without its writable layer.
	template *os.Root
	network  interceptor
	memory   *memoryLimit
	cpu      cpuTime
	disk     diskGrowth
	volumes  volumes
}

// Run serves the host with an agent. It returns only on failure.
func Run() error {
	if os.Getpid() != 1 {
		return errors.New("this program is the init process of a Berth guest, and runs nowhere else")
	}
	agent.TuneRuntime()
	defaults, err := system.ReadDefaults(devices.AgentMount)
	if err != nil {
		return fmt.Errorf("read the image's defaults: %w", err)
	}
	s := &sandbox{}
	if s.template, err = os.OpenRoot(devices.TemplateMount); err != nil {
		return err
	}
	if err := boot(); err != nil {
		return fmt.Errorf("boot: %w", err)
	}
	if slices.Contains(os.Args, devices.LargeFilesArgument) {
		if err := fillLargeFiles(); err != nil {
			return err
		}
	}
	if s.volumes, err = fillVolumes(); err != nil {
		return err
	}
	if s.network.kernel, err = rtnetlink.Dial(nil); err != nil {
		return err
	}
	system.Complain("interface", addInterface(s.network.kernel))
	s.System = system.New(defaults)
	s.Known.ByContent = true // gVisor changes no time of a file that is written through a mapping
	s.memory = watchMemory()
	a, err := agent.New(agent.Setup{
		System: s, Defaults: defaults, Workspace: guest.Workspace, Secrets: guest.SecretsFolder,
		Intercepted: listenForDiverted(), Destination: originalDestination,
		NameServer: system.ListenForDNS(system.LoopbackNameServer),
	})
	if err != nil {
		return err
	}
	link, err := openLink()
	if err != nil {
		return err
	}
	return guest.Serve(link, a.Handle)
}

// Idle does not return.
func Idle() {
	for {
		time.Sleep(time.Hour)
	}
}

func boot() error {
	for _, path := range []string{devices.AgentMount, devices.TemplateMount, devices.EmptyMount} {
		if err := unix.Unmount(path, unix.MNT_DETACH); err != nil {
			return fmt.Errorf("unmount %s: %w", path, err)
		}
	}
	if err := os.RemoveAll(devices.SandboxMounts); err != nil {
		return err
	}
	// runsc hides an empty /tmp under one in memory, which the disk's limit would not cover.
	if err := unix.Unmount("/tmp", 0); err != nil && !errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("unmount /tmp: %w", err)
	}
	if err := system.Prepare(); err != nil {
		return err
	}
	if err := explainModules(); err != nil {
		return err
	}
	// Linux counts the CPU time of every cgroup, and gVisor only of those that have the controller.
	return system.Workload.Write("cgroup.subtree_control", "+cpu")
}

// fillLargeFiles writes through a mount of the root on which nothing hides a file.
func fillLargeFiles() error {
	data := os.NewFile(devices.LargeFiles, "large files")
	defer data.Close()
	fd, err := unix.OpenTree(unix.AT_FDCWD, "/", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	defer unix.Close(fd)
	root, err := os.OpenRoot(fmt.Sprintf("/proc/self/fd/%d", fd))
	if err != nil {
		return err
	}
	defer root.Close()
	return largefiles.Fill(root, data)
}

// link is the two pipes to the host.
type link struct{ from, to agent.Polled }

func (l link) Read(p []byte) (int, error)  { return l.from.Read(p) }
func (l link) Write(p []byte) (int, error) { return l.to.Write(p) }

func openLink() (link, error) {
	var ends []agent.Polled
	for _, fd := range []int{devices.LinkInput, devices.LinkOutput} {
		unix.CloseOnExec(fd)
		if err := unix.SetNonblock(fd, true); err != nil {
			return link{}, fmt.Errorf("open the link: %w", err)
		}
		end := agent.Poll(os.NewFile(uintptr(fd), "link"))
		// The files would go with the agent, and the keeper has yet to save them when the host has died.
		end.OutlastHost = true
		ends = append(ends, end)
	}
	return link{ends[0], ends[1]}, nil
}

func (s *sandbox) Hello(hello guest.Hello) error {
	s.network.repair()
	return s.Greet(hello, s.mountVolumes)
}

// CorrectClock has nothing to do: the clock is the host's, as randomness is.
func (*sandbox) CorrectClock(time.Time) error { return nil }

// Flush has nothing to do: no cache stands between a write and the files that a checkpoint holds.
func (*sandbox) Flush() error { return nil }

// Thawed has nothing to do, since neither of the two above has.
func (*sandbox) Thawed(time.Time) error { return nil }

func (s *sandbox) Start(program agent.Program) (agent.Child, error) {
	tree := s.memory.newTree(program.Key)
	child, err := s.Spawn(program, func(usage *syscall.Rusage) { s.memory.notePeak(tree, usage.Maxrss<<10) })
	child.Tree = tree
	return child, err
}

func (s *sandbox) Prune(wanted func(guest.Key) bool) {
	s.cpu.keepAcross(func() { s.System.Prune(wanted) })
	s.memory.forget(wanted)
}

func (s *sandbox) Usage() guest.Status {
	used := system.DiskUsed()
	cpu := s.cpu.total()
	return guest.Status{
		CPU: cpu, PeakMemory: s.memory.peak(), DiskUsed: used, DiskWritten: s.disk.observe(used),
		Writes: writesMark() + uint64(cpu) + uint64(used), Reboot: s.WantsReboot(),
	}
}

// cpuTime is what the workload has used. gVisor forgets the share of a cgroup that is removed.
type cpuTime struct {
	mu        sync.Mutex
	forgotten time.Duration
}

func (c *cpuTime) keepAcross(removeCgroups func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := system.Workload.CPU()
	removeCgroups()
	c.forgotten += max(0, before-system.Workload.CPU())
}

func (c *cpuTime) total() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.forgotten + system.Workload.CPU()
}

// diskGrowth adds up how far the files have grown from one report to the next. gVisor counts no reads or writes.
type diskGrowth struct {
	mu          sync.Mutex
	used, total int64
}

func (d *diskGrowth) observe(used int64) (total int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.total += max(0, used-d.used)
	d.used = used
	return d.total
}
