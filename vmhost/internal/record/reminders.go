//go:build linux

package record

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// A reminder is an empty object whose name says when to look at a session
// again. They sort by that time, so finding those that are due reads no others.
// One too many is harmless: the record decides what is to be done.
const reminderPrefix = "reminders/"

// Reminder names a session whose time has come.
type Reminder struct{ Key, Tenant, ID string }

func reminderTime(at time.Time) string { return fmt.Sprintf("%s%016x", reminderPrefix, at.UnixMilli()) }

// Remind asks for the session to be looked at after that time. The zero time is never.
func (s Store) Remind(ctx context.Context, r Record, at time.Time) error {
	if at.IsZero() {
		return nil
	}
	return s.Bucket.Put(ctx, reminderTime(at)+"."+r.ID+"."+r.Tenant, nil)
}

// Due returns some of the reminders for times before now, from after the key after.
func (s Store) Due(ctx context.Context, now time.Time, after string) (due []Reminder, err error) {
	keys, err := s.Bucket.List(ctx, reminderPrefix, after, 100)
	for _, key := range keys {
		if parts := strings.SplitN(key, ".", 3); key < reminderTime(now) && len(parts) == 3 {
			due = append(due, Reminder{Key: key, ID: parts[1], Tenant: parts[2]})
		}
	}
	return due, err
}

// Dismiss deletes a reminder that has been dealt with.
func (s Store) Dismiss(ctx context.Context, r Reminder) error { return s.Bucket.Delete(ctx, r.Key) }
