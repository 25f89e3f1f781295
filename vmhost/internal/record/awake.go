//go:build linux

package record

import (
	"context"
	"fmt"
	"strings"
)

// A marker is an empty object that says on which host a session has a machine,
// so that those of a dead host can be found without reading any other. One too
// many is harmless. The epoch keeps a late removal from taking the next one.
const awakePrefix = "awake/"

// Marker names a session that was awake on a host.
type Marker struct{ Key, Tenant, ID string }

// Marker returns the marker of a record that has an owner.
func (r Record) Marker() Marker {
	return Marker{fmt.Sprintf("%s%s/%d.%s.%s", awakePrefix, r.Owner, r.Epoch, r.ID, r.Tenant), r.Tenant, r.ID}
}

// Mark comes before the write of the record that names the owner.
func (s Store) Mark(ctx context.Context, m Marker) error { return s.Bucket.Put(ctx, m.Key, nil) }

// Unmark comes after the write that names none.
func (s Store) Unmark(ctx context.Context, m Marker) error { return s.Bucket.Delete(ctx, m.Key) }

// MarkedHosts returns the id of every host that has markers, at the cost of one request for each.
func (s Store) MarkedHosts(ctx context.Context) (hosts []string, err error) {
	for after := ""; ; {
		keys, err := s.Bucket.List(ctx, awakePrefix, after, 1)
		if err != nil || len(keys) == 0 {
			return hosts, err
		}
		host, _, _ := strings.Cut(strings.TrimPrefix(keys[0], awakePrefix), "/")
		hosts, after = append(hosts, host), max(keys[0], awakePrefix+host+"/z") // an epoch starts with a digit
	}
}

// Markers returns up to limit of a host's markers.
func (s Store) Markers(ctx context.Context, host string, limit int) (markers []Marker, err error) {
	prefix := awakePrefix + host + "/"
	keys, err := s.Bucket.List(ctx, prefix, "", limit)
	for _, key := range keys {
		if parts := strings.SplitN(strings.TrimPrefix(key, prefix), ".", 3); len(parts) == 3 {
			markers = append(markers, Marker{Key: key, ID: parts[1], Tenant: parts[2]})
		}
	}
	return markers, err
}
