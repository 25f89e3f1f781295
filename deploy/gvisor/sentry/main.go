// Command sentry is gVisor's kernel, told the size of its session. runsc tells a sandbox the size of its cgroup,
// or else of the host, and has no flag for that. So Berth names each sandbox for its size, and this reads the name.
package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"

	"gvisor.dev/gvisor/runsc/cli/sentrycli"
	"gvisor.dev/gvisor/runsc/gvisorbinaries"
)

func main() {
	os.Args = withSize(os.Args)
	sentrycli.Main(&gvisorbinaries.GvisorSentry)
}

// withSize adds flags just before the sandbox's name, which comes last. They override those of runsc.
func withSize(args []string) []string {
	last := len(args) - 1
	var cpus, memoryMiB uint64
	if _, err := fmt.Sscanf(args[last], "berth-%dcpu-%dmib", &cpus, &memoryMiB); err != nil {
		return args
	}
	cpuFlag := "--cpu-num=" + strconv.FormatUint(cpus, 10)
	memoryFlag := "--total-memory=" + strconv.FormatUint(memoryMiB<<20, 10)
	return slices.Insert(args, last, cpuFlag, memoryFlag)
}
