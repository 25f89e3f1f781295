package network

import (
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/audit"
	"github.com/berth-sh/berth/vmhost/internal/egress"
	"github.com/berth-sh/berth/vmhost/internal/packages"
	"github.com/berth-sh/berth/vmhost/internal/record"
	"github.com/berth-sh/berth/vmhost/internal/secrets"
)

// Egress is the way out of one machine, to the hosts that are allowed and to the package cache. It needs no closing.
type Egress struct {
	*egress.Filter
	packages *packages.Handler
}

// EgressOptions is what an Egress is made from.
type EgressOptions struct {
	Dialer    *egress.Dialer
	Packages  *packages.Cache
	Authority *egress.Authority
	Audit     *audit.Recorder
}

// OpenEgress goes on counting from what the record says that the session has used.
func OpenEgress(options EgressOptions, r record.Record, rules egress.Rules) Egress {
	used := r.Seen.Usage
	counter := options.Packages.Open(packages.Options{
		Tenant: r.Tenant, Policy: r.Packages, Record: options.Audit.RecordOwn,
		Limit: int64(r.Limits.PackagesMiB) << 20, Used: used.PackageBytes,
	})
	filter := options.Dialer.Open(egress.Options{
		Rules: rules, Authority: options.Authority, Registry: counter,
		Sent: used.NetworkSentBytes, Received: used.NetworkReceivedBytes,
		Record: options.Audit.RecordOwn, Mask: options.Audit.Mask,
	})
	return Egress{filter, counter}
}

// Rules returns what a session may reach under its tenant's ceiling, and with which credentials.
func Rules(r record.Record, set secrets.Set, ceiling []string) egress.Rules {
	return egress.Rules{
		Allow: r.Network, Ceiling: ceiling, Credentials: set.Secrets.Credentials(time.Now()),
		Bytes: int64(r.Limits.NetworkMiB) << 20, BytesPerSecond: int64(r.Limits.NetworkKiBPerSecond) << 10,
	}
}

// UpdatePackages follows a change of the session's limits, or of whether it may install any.
func (e Egress) UpdatePackages(r record.Record) {
	e.packages.SetLimit(int64(r.Limits.PackagesMiB) << 20)
	e.packages.SetMode(r.Packages.Mode)
}

// Count sets the totals that the way out keeps.
func (e Egress) Count(usage *protocol.Usage) {
	traffic := e.Traffic()
	usage.NetworkSentBytes, usage.NetworkReceivedBytes = traffic.Sent, traffic.Received
	usage.PackageBytes = e.packages.Used()
}
