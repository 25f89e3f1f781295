//go:build linux

package record

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

const (
	// Under awakePrefix is, by host, each session that has a machine, so that those of a dead host
	// can be found without reading any other. The epoch keeps a late removal from taking the next marker.
	awakePrefix = "awake/"
	// Under movePrefix are the sessions whose hosts stopped while they were at work. A move holds only for its epoch.
	movePrefix = "moves/"
	// Reminders say when to look at a session again. They sort by time, so finding those that are due reads no others.
	reminderPrefix = "reminders/"
)

// Marker is an empty object that points at a session. One too many is harmless: the record decides what is to be done.
type Marker struct{ Key, Tenant, ID string }

// marker puts the session's id and tenant after start, whose last segment has no dot.
func marker(start, tenant, id string) Marker {
	return Marker{start + "." + id + "." + tenant, tenant, id}
}

// parseMarker also returns the label, which lies between the prefix and the session's id.
func parseMarker(prefix, key string) (m Marker, label string, ok bool) {
	label, session, _ := strings.Cut(strings.TrimPrefix(key, prefix), ".")
	id, tenant, ok := strings.Cut(session, ".")
	return Marker{key, tenant, id}, label, ok
}

func (s Store) markers(ctx context.Context, prefix, after string, limit int) (markers []Marker, err error) {
	keys, err := s.Bucket.List(ctx, prefix, after, limit)
	for _, key := range keys {
		if m, _, ok := parseMarker(prefix, key); ok {
			markers = append(markers, m)
		}
	}
	return markers, err
}

// Marker returns what says that the record's owner runs the session.
func (r Record) Marker() Marker {
	return marker(fmt.Sprintf("%s%s/%d", awakePrefix, r.HostID, r.Epoch), r.Tenant, r.ID)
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
		host := strings.Split(keys[0], "/")[1]
		hosts = append(hosts, host)
		after = max(keys[0], awakePrefix+host+"/z") // an epoch starts with a digit
	}
}

// Markers returns up to limit of a host's markers.
func (s Store) Markers(ctx context.Context, host string, limit int) ([]Marker, error) {
	return s.markers(ctx, awakePrefix+host+"/", "", limit)
}

// Move asks any host with room to wake a session.
type Move struct {
	Tenant, ID string
	Epoch      int64
}

func (m Move) marker() Marker { return marker(fmt.Sprint(movePrefix, m.Epoch), m.Tenant, m.ID) }

// AskToMove comes before the write of the record that says paused.
func (s Store) AskToMove(ctx context.Context, r Record) error {
	return s.Mark(ctx, Move{r.Tenant, r.ID, r.Epoch}.marker())
}

// Moves returns all that wait. There are no more than sessions were awake.
func (s Store) Moves(ctx context.Context) (moves []Move, err error) {
	for key, err := range bucket.Keys(ctx, s.Bucket, movePrefix, "") {
		if err != nil {
			return moves, err
		}
		m, label, ok := parseMarker(movePrefix, key)
		if epoch, err := strconv.ParseInt(label, 10, 64); ok && err == nil {
			moves = append(moves, Move{m.Tenant, m.ID, epoch})
		}
	}
	return moves, nil
}

// Settle deletes a move that has been dealt with.
func (s Store) Settle(ctx context.Context, m Move) error { return s.Unmark(ctx, m.marker()) }

func reminderTime(at time.Time) string { return fmt.Sprintf("%s%016x", reminderPrefix, at.UnixMilli()) }

// Remind asks for the session to be looked at after that time. The zero time is never.
func (s Store) Remind(ctx context.Context, r Record, at time.Time) error {
	if at.IsZero() {
		return nil
	}
	return s.Mark(ctx, marker(reminderTime(at), r.Tenant, r.ID))
}

// Due returns some of the reminders for times before now, from after the key after.
func (s Store) Due(ctx context.Context, now time.Time, after string) ([]Marker, error) {
	reminders, err := s.markers(ctx, reminderPrefix, after, 100)
	return slices.DeleteFunc(reminders, func(m Marker) bool { return m.Key >= reminderTime(now) }), err
}

// Dismiss deletes a reminder that has been dealt with.
func (s Store) Dismiss(ctx context.Context, reminder Marker) error { return s.Unmark(ctx, reminder) }
