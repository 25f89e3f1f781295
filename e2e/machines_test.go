package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A host has one child for each machine. For a microVM that is the VMM. For gVisor it is the keeper, whose children
// are the sandbox and its gofer, and which ends after them.

func childrenOf(parent int) (pids []int) {
	statuses, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range statuses {
		status, _ := os.ReadFile(path)
		if bytes.Contains(status, fmt.Appendf(nil, "\nPPid:\t%d\n", parent)) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}

// commandLineOf is empty for a process that has ended.
func commandLineOf(pid int) string {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return string(line)
}

// programOf returns the name that a process was started under.
func programOf(pid int) string {
	path, _, _ := strings.Cut(commandLineOf(pid), "\x00")
	return filepath.Base(path)
}

// machinesOf leaves out the runsc that a host runs for a moment, to write a checkpoint.
func machinesOf(host int) []int {
	return slices.DeleteFunc(childrenOf(host), func(pid int) bool { return programOf(pid) == "runsc" })
}

// processesOf returns a machine's own process and its children.
func processesOf(machine int) []int { return append(childrenOf(machine), machine) }

// vmmOf returns the process in which a machine's guest runs.
func vmmOf(t testing.TB, machine int) int {
	t.Helper()
	if programOf(machine) != "berth-keeper" {
		return machine
	}
	for _, pid := range childrenOf(machine) {
		if programOf(pid) == "runsc-sandbox" {
			return pid
		}
	}
	t.Fatalf("the keeper %d has no sandbox", machine)
	return 0
}
