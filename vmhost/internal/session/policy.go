//go:build linux

package session

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/egress"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// Policy is what a session gets unless it asks, and the most that it may ask for.
type Policy struct {
	Template                                    string
	Quotas                                      cluster.Quotas
	Defaults, Most                              protocol.Limits
	IdleTimeout, JobTimeout, CheckpointInterval protocol.Duration
	// Network is the allow-list of a session that gives none. A nil MaxNetwork is no ceiling.
	Network, MaxNetwork []string
	// MaxTTL, unless zero, is also the ttl of a session that asks for none.
	MaxTTL protocol.Duration
	// Retention is how long an ended session's output can be read.
	Retention time.Duration
	// PausedRetention, unless zero, is how long a session may sleep before it is deleted.
	PausedRetention time.Duration
	// Tenants has what the host's settings say of some tenants.
	Tenants map[string]protocol.TenantSettings
}

// PolicyOf returns a tenant's policy: the host's, then what its settings say of the tenant, then what an operator has set.
func (h *Host) PolicyOf(tenant string) Policy {
	return h.Policy.With(h.Policy.Tenants[tenant]).With(h.Tenants.Known(tenant).TenantSettings)
}

func (s *Session) policy() Policy { return s.host.PolicyOf(s.tenant) }

// With returns the policy with what is set in t replaced.
func (p Policy) With(t protocol.TenantSettings) Policy {
	for _, field := range limitFields {
		most, usual := field.of(&p.Most), field.of(&p.Defaults)
		if own := *field.of(&t.MaxLimits); own != 0 {
			*most, *usual = own, min(*usual, own)
		}
		*usual = cmp.Or(*field.of(&t.Defaults.Limits), *usual)
	}
	p.Quotas = cluster.Quotas{Tenant: withQuotas(p.Quotas.Tenant, t.Quotas), User: withQuotas(p.Quotas.User, t.UserQuotas)}
	p.Template, p.MaxTTL, p.PausedRetention = cmp.Or(t.Defaults.Template, p.Template), cmp.Or(t.MaxTTL, p.MaxTTL), cmp.Or(t.PausedRetention.Std(), p.PausedRetention)
	p.IdleTimeout, p.JobTimeout = orDefault(t.Defaults.IdleTimeout, p.IdleTimeout), orDefault(t.Defaults.JobTimeout, p.JobTimeout)
	if t.MaxNetwork != nil {
		p.MaxNetwork = t.MaxNetwork
	}
	if t.Defaults.Network != nil {
		p.Network = t.Defaults.Network
	}
	return p
}

func withQuotas(usual, own protocol.Quotas) protocol.Quotas {
	return protocol.Quotas{
		Running: cmp.Or(own.Running, usual.Running), Stored: cmp.Or(own.Stored, usual.Stored),
		Sockets: cmp.Or(own.Sockets, usual.Sockets), CreatesPerSecond: cmp.Or(own.CreatesPerSecond, usual.CreatesPerSecond),
	}
}

// Allow returns the allow-list of a session that asks for that, or for the default if it is nil.
func (p Policy) Allow(asked *protocol.Network) ([]string, error) {
	if asked != nil {
		return egress.Check(asked.Allow, p.MaxNetwork)
	}
	return slices.DeleteFunc(slices.Clone(p.Network), func(entry string) bool {
		_, err := egress.Check([]string{entry}, p.MaxNetwork)
		return err != nil
	}), nil
}

// Expiry returns when a session created at that time is deleted, or zero for never.
func (p Policy) Expiry(created time.Time, ttl protocol.Duration) (time.Time, error) {
	switch ttl = cmp.Or(ttl, p.MaxTTL); {
	case ttl == 0:
		return time.Time{}, nil
	case p.MaxTTL != 0 && ttl > p.MaxTTL:
		return time.Time{}, protocol.ErrLimitExceeded.Errorf("ttl may be at most %s, not %s", p.MaxTTL, ttl)
	}
	return created.Add(ttl.Std()), nil
}

// Least is the smallest session that works.
var Least = protocol.Limits{
	VCPUs: 1, MemoryMiB: 192, DiskMiB: 64, Processes: 16, OutputBytes: 1 << 20, CPUPercent: 10, CPUSeconds: 1, FileMiB: 1,
	NetworkMiB: 1, NetworkKiBPerSecond: 1, PackagesMiB: 1,
}

// Limits on a session's processes that no setting changes.
const (
	maxRunning      = 64
	maxEnded        = 1000
	runningOutput   = 256 << 20 // retained by all running streams together
	endedOutput     = 128 << 20 // and by all ended ones
	maxFileRequests = 16
	commandTimeout  = 10 * time.Minute
)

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

// noCeiling stands in for a ceiling of zero, and keeps sums from overflowing.
const noCeiling = 1_000_000

// Limits fills in what was not asked for, and refuses what is out of range. A
// limit with no default takes its ceiling, and with neither it stays zero.
func (p Policy) Limits(asked protocol.Limits) (protocol.Limits, error) {
	for _, field := range limitFields {
		value, least, most := field.of(&asked), *field.of(&Least), *field.of(&p.Most)
		*value = cmp.Or(*value, *field.of(&p.Defaults), most)
		if most = cmp.Or(most, noCeiling); *value != 0 && (*value < least || *value > most) {
			return asked, protocol.ErrLimitExceeded.Errorf("limits.%s must be from %d to %d, not %d", field.name, least, most, *value)
		}
	}
	return asked, nil
}

// Shape returns the part of limits that a base is booted for.
func Shape(limits protocol.Limits) runtime.Shape {
	return runtime.Shape{VCPUs: limits.VCPUs, MemoryMiB: limits.MemoryMiB, DiskMiB: limits.DiskMiB}
}

func orDefault(asked *protocol.Duration, usual protocol.Duration) protocol.Duration {
	if asked == nil {
		return usual
	}
	return *asked
}
