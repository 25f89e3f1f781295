package directory

import (
	"errors"
	"fmt"
	"time"
)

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
