package policy

import (
	"cmp"
	"reflect"
	"strconv"
	"strings"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// NoCeiling stands in for a ceiling of zero, and keeps sums from overflowing.
const NoCeiling = 1_000_000

// tagged returns the limits that a tag of [protocol.Limits] gives.
func tagged(tag string) (limits protocol.Limits) {
	for field, value := range reflect.ValueOf(&limits).Elem().Fields() {
		n, _ := strconv.ParseInt(field.Tag.Get(tag), 10, 64) // each field has both
		value.SetInt(n)
	}
	return limits
}

// least is the smallest session that works, and greatest the most that any ceiling may be.
var least, greatest = tagged("min"), tagged("max")

// combine returns the limits that rule makes of each pair.
func combine(a, b protocol.Limits, rule func(a, b int64) int64) protocol.Limits {
	for field, value := range reflect.ValueOf(&a).Elem().Fields() {
		value.SetInt(rule(value.Int(), get(b, field)))
	}
	return a
}

func get(limits protocol.Limits, field reflect.StructField) int64 {
	return reflect.ValueOf(limits).FieldByIndex(field.Index).Int()
}

// FillLimits returns asked, with each limit that is zero taken from usual.
func FillLimits(asked, usual protocol.Limits) protocol.Limits {
	return combine(asked, usual, func(a, b int64) int64 { return cmp.Or(a, b) })
}

// Limits fills in what was not asked for, and refuses what is out of range. A
// limit with no default takes its ceiling, and with neither it stays zero.
func (p Policy) Limits(asked protocol.Limits) (protocol.Limits, error) {
	limits := FillLimits(FillLimits(asked, p.Defaults.Limits), p.Most)
	for field := range reflect.TypeFor[protocol.Limits]().Fields() {
		value, low, high := get(limits, field), get(least, field), cmp.Or(get(p.Most, field), NoCeiling)
		if value != 0 && (value < low || value > high) {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			return limits, protocol.ErrLimitExceeded.Errorf(
				"limits.%s must be from %d to %d, not %d", name, low, high, value)
		}
	}
	return limits, nil
}

// Shape returns the part of limits that a base is booted for.
func Shape(limits protocol.Limits) runtime.Shape {
	return runtime.Shape{VCPUs: limits.VCPUs, MemoryMiB: limits.MemoryMiB, DiskMiB: limits.DiskMiB}
}

// CheckResize refuses limits that a machine of that shape cannot be given, with or without a new boot.
func CheckResize(from runtime.Shape, to protocol.Limits, boots bool) error {
	if to.DiskMiB < from.DiskMiB {
		return protocol.ErrInvalidRequest.Errorf(
			"a disk can only grow: limits.disk_mib must be at least %d, not %d", from.DiskMiB, to.DiskMiB)
	}
	if Shape(to) != from && !boots {
		return protocol.ErrRestartRequired.Errorf(
			"the machine's vcpus, memory_mib and disk_mib are %d, %d and %d; "+
				"another size needs restart, which keeps the files and services, and ends other processes",
			from.VCPUs, from.MemoryMiB, from.DiskMiB)
	}
	return nil
}

// CheckConfinable refuses a limit that a runtime would only pretend to keep.
func CheckConfinable(rt runtime.Runtime, limits protocol.Limits) error {
	if limits.CPUPercent == 0 {
		return nil
	}
	if err := rt.Confined(); err != nil {
		return protocol.ErrLimitExceeded.Errorf("limits.cpu_percent cannot be enforced on this host: %v", err)
	}
	return nil
}
