//go:build linux

package vmhost

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/audit"
	"github.com/berth-sh/berth/vmhost/internal/collect"
	"github.com/berth-sh/berth/vmhost/internal/egress"
	"github.com/berth-sh/berth/vmhost/internal/packages"
	"github.com/berth-sh/berth/vmhost/internal/policy"
	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/runtime/qemu"
	"github.com/berth-sh/berth/vmhost/internal/template"
)

// Config is a vmhost's settings. docs/reference/configuration.md describes each.
// One that is named like a field of [protocol.Settings] is that setting's default.
type Config struct {
	Bucket    string `yaml:"bucket" secret:"true"`
	Cache     string `yaml:"cache"`
	Listen    string `yaml:"vmhost_listen"`
	Advertise string `yaml:"vmhost_advertise"`
	Name      string `yaml:"vmhost_name"`

	Driver      string `yaml:"driver" oneof:"auto firecracker qemu gvisor"`
	Accelerator string `yaml:"accelerator" oneof:"auto kvm emulated"`
	Firecracker string `yaml:"firecracker"`
	Jailer      string `yaml:"jailer"`
	QEMU        string `yaml:"qemu"`
	GVisor      string `yaml:"gvisor"`

	CapacityMiB  int               `yaml:"capacity_mib" min:"1"`
	Lease        protocol.Duration `yaml:"lease" min:"1s" max:"5m"`
	HangTimeout  protocol.Duration `yaml:"hang_timeout" min:"1s"`
	DrainTimeout protocol.Duration `yaml:"drain_timeout" min:"1s"`

	SaveWithin       protocol.Duration `yaml:"save_within"`
	IncompatibleWait protocol.Duration `yaml:"incompatible_wait"`
	DiskReserveMiB   int               `yaml:"disk_reserve_mib" min:"16"`
	DiskSharePercent int               `yaml:"disk_share_percent" min:"1" max:"100"`

	IdleTimeout     protocol.Duration `yaml:"idle_timeout"`
	JobTimeout      protocol.Duration `yaml:"job_timeout"`
	Limits          protocol.Limits   `yaml:"limits"`
	MaxLimits       protocol.Limits   `yaml:"max_limits"`
	MaxTTL          protocol.Duration `yaml:"max_ttl"`
	Tenants         map[string]Tenant `yaml:"tenants"`
	OutputRetention protocol.Duration `yaml:"output_retention"`

	Isolations []protocol.Isolation `yaml:"isolations"`

	PausedRetention    protocol.Duration `yaml:"paused_retention"`
	CheckpointInterval protocol.Duration `yaml:"checkpoint_interval"`
	Network            []string          `yaml:"network"`
	MaxNetwork         []string          `yaml:"max_network"`
	Quotas             protocol.Quotas   `yaml:"quotas"`
	UserQuotas         protocol.Quotas   `yaml:"user_quotas"`
	CacheMiB           int               `yaml:"cache_mib" min:"1"`
	PoolSize           int               `yaml:"pool_size" min:"0" max:"64"`
	Egress             egress.Config     `yaml:"egress"`
	Packages           packages.Config   `yaml:"packages"`
	Audit              audit.Config      `yaml:"audit"`
	Collection         collect.Config    `yaml:"collection"`
}

// Tenant replaces, for one tenant, those of the ceilings that it sets.
type Tenant struct {
	MaxLimits  protocol.Limits      `yaml:"max_limits"`
	MaxTTL     protocol.Duration    `yaml:"max_ttl"`
	MaxNetwork []string             `yaml:"max_network"`
	Isolations []protocol.Isolation `yaml:"isolations"`
}

const (
	auto     = "auto"
	noJailer = "none"
)

// DefaultConfig suits one machine. Its bucket is empty, which means a folder in the data folder.
func DefaultConfig() Config {
	name, _ := os.Hostname()
	return Config{
		Cache: template.DefaultCache(), Listen: "127.0.0.1:7682", Name: cmp.Or(name, "vmhost"),
		Driver: auto, Accelerator: auto, Firecracker: "firecracker", Jailer: "jailer", QEMU: qemu.Program,
		CapacityMiB:  defaultCapacityMiB(),
		Lease:        protocol.Duration(8 * time.Second),
		HangTimeout:  protocol.Duration(time.Minute),
		DrainTimeout: protocol.Duration(2 * time.Minute),
		SaveWithin:   protocol.Duration(15 * time.Second), IncompatibleWait: protocol.Duration(2 * time.Minute),
		DiskReserveMiB: 1024, DiskSharePercent: 75,
		IdleTimeout: protocol.Duration(time.Minute),
		JobTimeout:  protocol.Duration(15 * time.Minute),
		// The default of vcpus depends on the accelerator.
		Limits: protocol.Limits{
			MemoryMiB: 1024, DiskMiB: 10 << 10, Processes: 1024, OutputBytes: 16 << 20, FileMiB: 10 << 10,
			NetworkKiBPerSecond: 50 << 10,
		},
		MaxLimits: protocol.Limits{
			VCPUs: 8, MemoryMiB: 8 << 10, DiskMiB: 100 << 10, Processes: 16 << 10, OutputBytes: 64 << 20,
			FileMiB: 100 << 10,
		},
		OutputRetention: protocol.Duration(7 * 24 * time.Hour),
		PoolSize:        1, CacheMiB: 20 << 10, CheckpointInterval: protocol.Duration(5 * time.Minute),
		Audit: audit.DefaultConfig(), Collection: collect.DefaultConfig(),
	}
}

// Check returns the first mistake that lies between settings.
func (c Config) Check() error {
	if c.Driver == "firecracker" && c.Accelerator == runtime.Emulated {
		return errors.New("driver firecracker needs KVM, so accelerator cannot be emulated")
	}
	if c.Driver == "gvisor" && c.Accelerator != auto {
		return errors.New("driver gvisor neither uses KVM nor emulates, so accelerator must be auto")
	}
	if err := protocol.CheckIsolations(c.Isolations); err != nil {
		return errors.New(protocol.AsProblem(err).Detail)
	}
	if _, err := c.policies().Host.Limits(protocol.Limits{}); err != nil {
		return fmt.Errorf("max_limits is below the default: %s", protocol.AsProblem(err).Detail)
	}
	lists := map[string][]string{"network": c.Network, "max_network": c.MaxNetwork}
	for name, tenant := range c.Tenants {
		lists["tenants."+name+".max_network"] = tenant.MaxNetwork
		if err := protocol.CheckIsolations(tenant.Isolations); err != nil {
			return fmt.Errorf("tenants.%s.%s", name, protocol.AsProblem(err).Detail)
		}
	}
	for name, list := range lists {
		if _, err := egress.Check(list, nil); err != nil {
			return fmt.Errorf("%s: %s", name, protocol.AsProblem(err).Detail)
		}
	}
	tooShort := func(d protocol.Duration) bool { return d != 0 && d.Std() < time.Second }
	if tooShort(c.PausedRetention) || tooShort(c.CheckpointInterval) || tooShort(c.SaveWithin) {
		return errors.New(
			"paused_retention, checkpoint_interval and save_within must each be 0, which is never, or at least 1s")
	}
	return nil
}

func (c Config) policies() *policy.Source {
	defaults := protocol.Settings{Limits: c.Limits}.With(c)
	defaults.Limits.VCPUs = cmp.Or(c.Limits.VCPUs, min(2, c.MaxLimits.VCPUs))
	source := &policy.Source{Configured: map[string]protocol.TenantSettings{}}
	source.Host = policy.Policy{
		Defaults: defaults, Most: c.MaxLimits, MaxTTL: c.MaxTTL,
		VCPUsFollowRuntime: c.Limits.VCPUs == 0, Isolations: c.Isolations,
		Network: c.Network, MaxNetwork: c.MaxNetwork,
		Retention: c.OutputRetention.Std(), PausedRetention: c.PausedRetention.Std(),
		Quotas: cluster.Quotas{Tenant: c.Quotas, User: c.UserQuotas},
	}
	for name, t := range c.Tenants {
		source.Configured[name] = protocol.TenantSettings{
			MaxLimits: t.MaxLimits, MaxTTL: t.MaxTTL, MaxNetwork: t.MaxNetwork, Isolations: t.Isolations,
		}
	}
	return source
}
