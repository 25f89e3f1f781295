//go:build linux

package microvm

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/berth-sh/berth/vmhost/internal/agent"
	"github.com/berth-sh/berth/vmhost/internal/agent/system"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// machine is the [agent.System] of a microVM.
type machine struct {
	*system.System
	network network
	volumes volumes
}

// Run boots the guest, and serves the host with an agent. It returns only on failure.
func Run() error {
	agent.TuneRuntime()
	defaults, err := system.ReadDefaults("/") // the root is still the initramfs
	if err != nil {
		return fmt.Errorf("read the image's defaults: %w", err)
	}
	if err := Boot(); err != nil {
		return err
	}
	s := &machine{System: system.New(defaults)}
	raiseKernelLimits()
	system.Complain("network", s.network.start())
	a, err := agent.New(agent.Setup{
		System: s, Defaults: defaults, Workspace: guest.Workspace, Secrets: guest.SecretsFolder,
		Intercepted: s.network.listeners, InterceptedApart: s.network.apart, NameServer: s.network.nameServer,
	})
	if err != nil {
		return err
	}
	return listen(a.Handle)
}

func (s *machine) Start(program agent.Program) (agent.Child, error) {
	allowModuleLoading()
	child, err := s.Spawn(program, func(*syscall.Rusage) {})
	child.Tree = system.CgroupOf(program.Key)
	return child, err
}

// Usage reads counters that the kernel keeps anyway.
func (s *machine) Usage() guest.Status {
	status := guest.Status{
		CPU: system.Workload.CPU(), PeakMemory: system.Workload.PeakMemory(), DiskUsed: system.DiskUsed(),
		Writes: dirtiedPages(), Reboot: s.WantsReboot(),
	}
	const nameField, readField, writtenField, sector = 2, 5, 9, 512
	table, _ := os.ReadFile("/proc/diskstats")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > writtenField && strings.HasPrefix(fields[nameField], "vd") {
			read, _ := strconv.ParseInt(fields[readField], 10, 64)
			written, _ := strconv.ParseInt(fields[writtenField], 10, 64)
			status.DiskRead += read * sector
			status.DiskWritten += written * sector
		}
	}
	return status
}

// dirtiedPages counts writes to files as they are made, long before they reach a disk.
func dirtiedPages() uint64 {
	counters, _ := os.ReadFile("/proc/vmstat")
	_, rest, _ := strings.Cut(string(counters), "\nnr_dirtied ")
	number, _, _ := strings.Cut(rest, "\n")
	pages, _ := strconv.ParseUint(number, 10, 64)
	return pages
}
