package policy

import (
	"cmp"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// NoCeiling stands in for a ceiling of zero, and keeps sums from overflowing.
const NoCeiling = 1_000_000

// Least is the smallest session that works.
var Least = protocol.Limits{
	VCPUs: 1, MemoryMiB: 192, DiskMiB: 64, Processes: 16, OutputBytes: 1 << 20, CPUPercent: 10, CPUSeconds: 1,
	FileMiB: 1, NetworkMiB: 1, NetworkKiBPerSecond: 1, PackagesMiB: 1,
}

// greatest is the most that any ceiling may be, where that is not NoCeiling.
var greatest = protocol.Limits{
	VCPUs: 32, MemoryMiB: 256 << 10, DiskMiB: 1 << 20, Processes: 32 << 10, OutputBytes: 128 << 20, CPUPercent: 3200,
	FileMiB: 1 << 20,
}

var limitFields = []struct {
	name string
	of   func(*protocol.Limits) *int
}{
	{"vcpus", func(l *protocol.Limits) *int { return &l.VCPUs }},
	{"memory_mib", func(l *protocol.Limits) *int { return &l.MemoryMiB }},
	{"disk_mib", func(l *protocol.Limits) *int { return &l.DiskMiB }},
	{"processes", func(l *protocol.Limits) *int { return &l.Processes }},
	{"output_bytes", func(l *protocol.Limits) *int { return &l.OutputBytes }},
	{"cpu_percent", func(l *protocol.Limits) *int { return &l.CPUPercent }},
	{"cpu_seconds", func(l *protocol.Limits) *int { return &l.CPUSeconds }},
	{"file_mib", func(l *protocol.Limits) *int { return &l.FileMiB }},
	{"network_mib", func(l *protocol.Limits) *int { return &l.NetworkMiB }},
	{"network_kib_per_second", func(l *protocol.Limits) *int { return &l.NetworkKiBPerSecond }},
	{"packages_mib", func(l *protocol.Limits) *int { return &l.PackagesMiB }},
}

// FillLimits returns asked, with each limit that is zero taken from usual.
func FillLimits(asked, usual protocol.Limits) protocol.Limits {
	for _, field := range limitFields {
		*field.of(&asked) = cmp.Or(*field.of(&asked), *field.of(&usual))
	}
	return asked
}

// Limits fills in what was not asked for, and refuses what is out of range. A
// limit with no default takes its ceiling, and with neither it stays zero.
func (p Policy) Limits(asked protocol.Limits) (protocol.Limits, error) {
	limits := FillLimits(FillLimits(asked, p.Defaults.Limits), p.Most)
	for _, field := range limitFields {
		value := *field.of(&limits)
		least, most := *field.of(&Least), cmp.Or(*field.of(&p.Most), NoCeiling)
		if value != 0 && (value < least || value > most) {
			return limits, protocol.ErrLimitExceeded.Errorf(
				"limits.%s must be from %d to %d, not %d", field.name, least, most, value)
		}
	}
	return limits, nil
}

// Shape returns the part of limits that a base is booted for.
func Shape(limits protocol.Limits) runtime.Shape {
	return runtime.Shape{VCPUs: limits.VCPUs, MemoryMiB: limits.MemoryMiB, DiskMiB: limits.DiskMiB}
}
