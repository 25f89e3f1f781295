//go:build linux && bench

// Command bench-agent stands in for the agent in benchmarks. As a guest's init it
// is the floor of the guest link, and anywhere else the agent as a plain process.
package main

import (
	"fmt"
	"os"

	"github.com/berth-sh/berth/vmhost/internal/agent"
)

func main() {
	run := agent.RunUnisolated
	if os.Getpid() == 1 {
		run = agent.RunBare
	}
	fmt.Fprintln(os.Stderr, "berth-agent:", run())
	os.Exit(1)
}
