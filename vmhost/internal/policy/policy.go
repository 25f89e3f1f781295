// Package policy decides what a session gets unless it asks, and the most that it may ask for.
package policy

import (
	"cmp"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/egress"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// Policy is the rules for the sessions of a host, or of one of its tenants.
type Policy struct {
	Template string
	Quotas   cluster.Quotas
	Defaults protocol.Settings
	Most     protocol.Limits
	// VCPUsFollowRuntime is set while nobody has chosen the default of vcpus: see [Policy.On].
	VCPUsFollowRuntime bool
	// Isolations are those that a new session may have. Nil is any.
	Isolations []protocol.Isolation
	// Network is the allow-list of a session that gives none. A nil MaxNetwork is no ceiling.
	Network, MaxNetwork []string
	// MaxTTL, unless zero, is also the ttl of a session that asks for none.
	MaxTTL protocol.Duration
	// Retention is how long an ended session's output can be read.
	Retention time.Duration
	// PausedRetention, unless zero, is how long a session may sleep before it is deleted.
	PausedRetention time.Duration
}

// Source finds the policy of each tenant.
type Source struct {
	Host Policy
	// Configured has what the host's settings say of some tenants, and Stored what an operator has set.
	Configured map[string]protocol.TenantSettings
	Stored     func(tenant string) protocol.Tenant
}

// Of returns a tenant's policy: the host's, then what is configured, then what is stored.
func (s *Source) Of(tenant string) Policy {
	return s.Host.With(s.Configured[tenant]).With(s.Stored(tenant).TenantSettings)
}

// With returns the policy with what is set in t replaced.
func (p Policy) With(t protocol.TenantSettings) Policy {
	p.Most = FillLimits(t.MaxLimits, p.Most)
	capped := func(usual, ceiling int64) int64 { return min(usual, cmp.Or(ceiling, usual)) }
	p.Defaults.Limits = combine(p.Defaults.Limits, t.MaxLimits, capped)
	p.Defaults = p.Defaults.With(t.Defaults)
	p.Defaults.Limits = FillLimits(t.Defaults.Limits, p.Defaults.Limits)
	p.Quotas.Tenant = withQuotas(p.Quotas.Tenant, t.Quotas)
	p.Quotas.User = withQuotas(p.Quotas.User, t.UserQuotas)
	p.Template = cmp.Or(t.Defaults.Template, p.Template)
	p.MaxTTL = cmp.Or(t.MaxTTL, p.MaxTTL)
	p.PausedRetention = cmp.Or(t.PausedRetention.Std(), p.PausedRetention)
	if t.Defaults.Limits.VCPUs != 0 {
		p.VCPUsFollowRuntime = false
	}
	if t.Isolations != nil {
		p.Isolations = t.Isolations
	}
	if t.MaxNetwork != nil {
		p.MaxNetwork = t.MaxNetwork
	}
	if t.Defaults.Network != nil {
		p.Network = t.Defaults.Network
	}
	return p
}

// On returns the policy for a session on a platform. A second emulated CPU costs more than it gives.
func (p Policy) On(platform runtime.Platform) Policy {
	if p.VCPUsFollowRuntime && platform.Accelerator == runtime.Emulated {
		p.Defaults.Limits.VCPUs = 1
	}
	return p
}

func withQuotas(usual, own protocol.Quotas) protocol.Quotas {
	return protocol.Quotas{
		Running:          cmp.Or(own.Running, usual.Running),
		Stored:           cmp.Or(own.Stored, usual.Stored),
		Sockets:          cmp.Or(own.Sockets, usual.Sockets),
		CreatesPerSecond: cmp.Or(own.CreatesPerSecond, usual.CreatesPerSecond),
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
	ttl = cmp.Or(ttl, p.MaxTTL)
	if ttl == 0 {
		return time.Time{}, nil
	}
	if p.MaxTTL != 0 && ttl > p.MaxTTL {
		return time.Time{}, protocol.ErrLimitExceeded.Errorf("ttl may be at most %s, not %s", p.MaxTTL, ttl)
	}
	return created.Add(ttl.Std()), nil
}

// CheckTenant refuses settings under which no session could be made, and puts their lists in plain form.
func (s *Source) CheckTenant(name string, t *protocol.TenantSettings) (err error) {
	for _, q := range []protocol.Quotas{t.Quotas, t.UserQuotas} {
		all := []int{q.Running, q.Stored, q.Sockets, q.CreatesPerSecond}
		if slices.Min(all) < 0 || slices.Max(all) > protocol.MaxQuota {
			return protocol.ErrLimitExceeded.Errorf("a quota must be from 0, which is none, to %d", protocol.MaxQuota)
		}
	}
	if err := protocol.CheckIsolations(t.Isolations); err != nil {
		return err
	}
	if t.PausedRetention != 0 && t.PausedRetention.Std() < time.Second {
		return protocol.ErrLimitExceeded.Errorf("paused_retention must be at least 1s")
	}
	if _, err := (Policy{Most: greatest}).Limits(t.MaxLimits); err != nil {
		return protocol.ErrLimitExceeded.Errorf("max_%s", protocol.AsProblem(err).Detail)
	}
	outcome := s.Host.With(s.Configured[name]).With(*t)
	if _, err := outcome.Limits(protocol.Limits{}); err != nil {
		return protocol.ErrLimitExceeded.Errorf("defaults.%s", protocol.AsProblem(err).Detail)
	}
	if len(t.MaxNetwork) > 0 {
		if t.MaxNetwork, err = egress.Check(t.MaxNetwork, nil); err != nil {
			return err
		}
		outcome.MaxNetwork = t.MaxNetwork
	}
	if len(t.Defaults.Network) > 0 {
		t.Defaults.Network, err = egress.Check(t.Defaults.Network, outcome.MaxNetwork)
	}
	return err
}
