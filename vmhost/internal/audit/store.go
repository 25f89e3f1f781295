package audit

import (
	"context"
	"fmt"
	"slices"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

// Flush returns once the session's events so far are in the bucket.
func (t *Trail) Flush(ctx context.Context, tenant, session string) error {
	if err := t.store(ctx, sessionKey{tenant, session}, true); err != nil {
		return fmt.Errorf("store the audit trail: %w", err)
	}
	notify(t.stored)
	return nil
}

func (t *Trail) storeAll(ctx context.Context, last bool) error {
	var waiting []sessionKey
	t.mu.Lock()
	for key, q := range t.sessions {
		if len(q.entries) > 0 || q.dropped > 0 {
			waiting = append(waiting, key)
		} else if q.idle() {
			delete(t.sessions, key)
		}
	}
	t.mu.Unlock()
	defer notify(t.stored)
	return bucket.All(waiting, func(key sessionKey) error { return t.store(ctx, key, last) })
}

// store writes a session's queue to its trail. It waits for no other call that
// is writing the same events, since readers take each id once.
func (t *Trail) store(ctx context.Context, key sessionKey, complete bool) error {
	entries := t.unstored(key, complete)
	if len(entries) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	var batches [][]entry
	for rest := entries; len(rest) > 0; {
		var first []entry
		first, rest = cut(rest)
		batches = append(batches, first)
	}
	err := bucket.All(batches, func(b []entry) error { return t.put(ctx, key.tenant, key.batchKey(b), b) })

	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.sessions[key]
	if q == nil {
		return nil // another call has stored them all
	}
	q.failed = err != nil
	if q.failed {
		return err
	}
	n, found := slices.BinarySearchFunc(q.entries, entries[len(entries)-1], byID)
	if !found {
		return nil
	}
	if t.feeds[key.tenant] == nil {
		t.feeds[key.tenant] = &feedQueue{}
	}
	f := t.feeds[key.tenant]
	f.entries = append(f.entries, q.entries[:n+1]...)
	q.entries = slices.Clone(q.entries[n+1:])
	return nil
}

// unstored returns a session's queue, with a count of what it has dropped. While
// the bucket fails that count only grows, unless the queue must be complete.
func (t *Trail) unstored(key sessionKey, complete bool) []entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.sessions[key]
	if q == nil {
		return nil
	}
	if q.dropped > 0 && (complete || !q.failed) {
		t.enqueue(q, t.newEntry(protocol.AuditEvent{
			Kind: protocol.AuditDropped, Tenant: key.tenant, Session: key.session, Count: q.dropped,
			Owner: q.owner.Subject, OwnerIssuer: q.owner.Issuer,
		}))
		q.dropped = 0
	}
	return slices.Clip(q.entries)
}
