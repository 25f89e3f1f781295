// Package floor is what benchmarks and the program bare-machines say to each other, over [net/rpc].
//
// A bare machine is a driver's VMM on a session's own base, with no gateway, record, lease, identity or audit
// trail. The program times each step itself, so a call's way there and back is in no figure.
package floor

import (
	"time"

	"github.com/berth-sh/berth/protocol"
)

// Open chooses the base, and must be the first call.
type Open struct {
	// Data is the folder of a berth up, and the rest is as in one of its sessions.
	Data                string
	Tenant, Template    string
	Driver, Accelerator string
	Limits              protocol.Limits
	// Machines is where machines get their folders.
	Machines string
}

// Machine is a clone of the base that is running.
type Machine struct {
	// PID is that of its VMM, and names it in later calls.
	PID  int
	Took time.Duration
}

// Run is a shell command that must succeed.
type Run struct {
	PID     int
	Command string
}

// Result is what a command printed. A clone's first took the time to reach its agent too.
type Result struct {
	Output string
	Took   time.Duration
}

// Boot is a machine that started from its kernel, ran commands, and is gone.
type Boot struct {
	// Took runs from the VMM's start to the agent's first answer.
	Took    time.Duration
	Results []Result
}

// Dump is all of a machine's memory in a durable file, compressed as a pause compresses.
type Dump struct {
	MemoryBytes, StoredBytes int64
	Took                     time.Duration
}
