//go:build linux

package vmhost

import (
	"context"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol/cluster/directory"
)

// forgiving is a directory that lets sessions start while Redis is away.
//
// It answers as a Redis that has just been wiped would, which is safe for the same reason: of two
// hosts that both get a lease only one can write the record, and a machine is frozen until its host has.
// The leases that elect a host for chores have no record behind them, and are not forgiven.
type forgiving struct{ directory.Directory }

func (f forgiving) Claim(ctx context.Context, session, host string, ttl time.Duration) (string, error) {
	holder, err := f.Directory.Claim(ctx, session, host, ttl)
	if err != nil && ctx.Err() == nil && strings.HasPrefix(session, "s_") {
		return host, nil // the listing reports the outage
	}
	return holder, err
}
