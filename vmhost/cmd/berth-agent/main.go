//go:build linux

// Command berth-agent is the init process inside every Berth machine. It must be built with CGO_ENABLED=0, since it
// starts before any library is mounted. Being small and always at hand, it is also each gVisor sandbox's keeper.
package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/berth-sh/berth/vmhost/internal/agent"
	"github.com/berth-sh/berth/vmhost/internal/agent/gvisor"
	"github.com/berth-sh/berth/vmhost/internal/agent/microvm"
	"github.com/berth-sh/berth/vmhost/internal/agent/modprobe"
	"github.com/berth-sh/berth/vmhost/internal/runtime/devices"
	"github.com/berth-sh/berth/vmhost/internal/runtime/gvisor/keeper"
)

func main() {
	modprobe.RunIfAsked()
	agent.WatchIfAsked()
	keeper.RunIfAsked()
	fmt.Fprintln(os.Stderr, "berth-agent:", run())
	os.Exit(1)
}

// run returns only on failure.
func run() error {
	switch {
	case slices.Contains(os.Args, devices.ConvertArgument):
		gvisor.Convert(os.Args[len(os.Args)-1])
	case slices.Contains(os.Args, devices.IdleArgument):
		gvisor.Idle()
	case slices.Contains(os.Args, devices.SandboxArgument):
		return gvisor.Run()
	}
	return microvm.Run()
}
