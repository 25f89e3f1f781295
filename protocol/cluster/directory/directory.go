// Package directory says which hosts are alive and which one holds each
// session. It only routes: all of it can be lost without losing a session.
package directory

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// Host is one run of a vmhost.
type Host struct {
	// ID is new at every start. Name is what people see.
	ID   string `json:"id"`
	Name string `json:"name"`
	// URL is where gateways reach it.
	URL string `json:"url"`
	// FreeMiB is the guest memory it can still give out, of CapacityMiB.
	FreeMiB     int `json:"free_mib"`
	CapacityMiB int `json:"capacity_mib"`
	// Full hosts have no room for a session of the default size.
	Full bool `json:"full,omitempty"`
	// DiskFull hosts have no room on their disk for any.
	DiskFull bool `json:"disk_full,omitempty"`
	// Awake is how many sessions have a machine on it.
	Awake int `json:"awake"`
	// Runtimes are those that it offers, best first.
	Runtimes []protocol.HostRuntime `json:"runtimes"`
	// Draining hosts take no more sessions. Once they have none they are Drained as well.
	Draining bool `json:"draining,omitempty"`
	Drained  bool `json:"drained,omitempty"`
}

// Route is what the directory knows of a session. The zero Route is nothing.
type Route struct {
	// Holder is the id of the host that has the lease, if one does.
	Holder string
	// Change is the last one published, for as long as ChangeTTL.
	Change Change
}

// Change says that a session's record was written.
type Change struct {
	Session string `json:"session"`
	// Revision is the record's, and only grows.
	Revision int64 `json:"revision"`
	// Host is the id of the host that last ran the session, and Kind the platform that it was stored on.
	Host string `json:"host"`
	Kind string `json:"kind"`
}

// ChangeTTL is how long a published change is remembered.
const ChangeTTL = time.Hour

// Directory is shared by all gateways and vmhosts. Every method is safe to repeat.
type Directory interface {
	// Announce lists a host, or updates it, for ttl.
	Announce(ctx context.Context, host Host, ttl time.Duration) error
	// Withdraw unlists a host.
	Withdraw(ctx context.Context, host string) error
	// Hosts returns the listed hosts, ordered by id.
	Hosts(ctx context.Context) ([]Host, error)

	// Claim gives host the session's lease for ttl, if it is free or already
	// host's. It returns the holder afterwards.
	Claim(ctx context.Context, session, host string, ttl time.Duration) (holder string, err error)
	// Renew extends a lease that host still holds, and reports whether it did.
	// It never takes a free lease.
	Renew(ctx context.Context, session, host string, ttl time.Duration) (bool, error)
	// Release frees the lease if host holds it.
	Release(ctx context.Context, session, host string) error
	// Lookup returns the route of each session, in one round trip.
	Lookup(ctx context.Context, sessions ...string) ([]Route, error)

	// Publish remembers the change, unless one with a greater revision is
	// remembered, and tells those who watch.
	Publish(ctx context.Context, change Change) error
	// Watch calls seen, which must not block, with published changes until ctx
	// ends. It outlasts outages and may miss changes: Lookup is the backstop.
	Watch(ctx context.Context, seen func(Change))

	// Take counts the members in each of a tenant's counters for ttl. If that would take one past its
	// limit it changes nothing, and returns that one's index; otherwise -1. A member counts once.
	Take(ctx context.Context, tenant string, counters []Counter, ttl time.Duration, members ...string) (int, error)
	// Give stops counting a member.
	Give(ctx context.Context, tenant string, counters []Counter, member string) error
	// Count returns how many members one of a tenant's counters has.
	Count(ctx context.Context, tenant, counter string) (int, error)

	// Close frees the directory's connections.
	Close() error
}

// Down returns the problem of a request that cannot go on because a call to the directory failed with err.
func Down(err error) error {
	return fmt.Errorf("%w: %w", protocol.ErrUnavailable.Errorf("the session directory cannot be reached"), err)
}

const maxIDBytes = 128

func checkID(kind, id string) error {
	if id == "" || len(id) > maxIDBytes {
		return fmt.Errorf("a %s id must have 1 to %d bytes, not %d", kind, maxIDBytes, len(id))
	}
	return nil
}

func checkTTL(ttl time.Duration) error {
	if ttl < time.Millisecond {
		return fmt.Errorf("a ttl must be at least 1ms, not %v", ttl)
	}
	return nil
}

func checkHost(host Host, ttl time.Duration) error {
	return errors.Join(checkID("host", host.ID), checkTTL(ttl))
}

func checkLease(session, host string, ttl time.Duration) error {
	return errors.Join(checkID("session", session), checkID("host", host), checkTTL(ttl))
}

func checkChange(change Change) error {
	if change.Revision < 0 {
		return fmt.Errorf("a revision must not be negative, as %d is", change.Revision)
	}
	return checkID("session", change.Session)
}
