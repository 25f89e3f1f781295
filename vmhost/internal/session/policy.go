//go:build linux

package session

import (
	"cmp"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// Policy is what a session gets unless it asks, and the most that it may ask for.
type Policy struct {
	Defaults, Most          protocol.Limits
	IdleTimeout, JobTimeout protocol.Duration
}

// Least is the smallest session that works.
var Least = protocol.Limits{VCPUs: 1, MemoryMiB: 192, DiskMiB: 64, Processes: 16, OutputBytes: 1 << 20}

// Limits on a session's processes that no setting changes.
const (
	maxRunning     = 64
	maxEnded       = 1000
	runningOutput  = 256 << 20 // retained by all running streams together
	endedOutput    = 128 << 20 // and by all ended ones
	commandTimeout = 10 * time.Minute
)

// Limits fills in what was not asked for, and refuses what is out of range.
func (p Policy) Limits(asked protocol.Limits) (protocol.Limits, error) {
	var problem error
	choose := func(name string, asked, usual, least, most int) int {
		value := cmp.Or(asked, usual)
		if problem == nil && (value < least || value > most) {
			problem = protocol.ErrLimitExceeded.Errorf("limits.%s must be from %d to %d, not %d", name, least, most, value)
		}
		return value
	}
	limits := protocol.Limits{
		VCPUs:       choose("vcpus", asked.VCPUs, p.Defaults.VCPUs, Least.VCPUs, p.Most.VCPUs),
		MemoryMiB:   choose("memory_mib", asked.MemoryMiB, p.Defaults.MemoryMiB, Least.MemoryMiB, p.Most.MemoryMiB),
		DiskMiB:     choose("disk_mib", asked.DiskMiB, p.Defaults.DiskMiB, Least.DiskMiB, p.Most.DiskMiB),
		Processes:   choose("processes", asked.Processes, p.Defaults.Processes, Least.Processes, p.Most.Processes),
		OutputBytes: choose("output_bytes", asked.OutputBytes, p.Defaults.OutputBytes, Least.OutputBytes, p.Most.OutputBytes),
	}
	return limits, problem
}

// Shape returns the part of limits that a base is booted for.
func Shape(limits protocol.Limits) template.Shape {
	return template.Shape{VCPUs: limits.VCPUs, MemoryMiB: limits.MemoryMiB, DiskMiB: limits.DiskMiB}
}

func orDefault(asked *protocol.Duration, usual protocol.Duration) protocol.Duration {
	if asked == nil {
		return usual
	}
	return *asked
}
