//go:build linux

// Command berth-agent is the init process inside every Berth machine. It must
// be built with CGO_ENABLED=0, since it starts before any library is mounted.
package main

import (
	"fmt"
	"os"

	"github.com/berth-sh/berth/vmhost/internal/agent"
	"github.com/berth-sh/berth/vmhost/internal/agent/microvm"
)

func main() {
	agent.WatchIfAsked()
	fmt.Fprintln(os.Stderr, "berth-agent:", microvm.Run())
	os.Exit(1)
}
