package audit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

// rivalDelay is the longest wait after another host has taken a feed's next number.
const rivalDelay = 200 * time.Millisecond

// Flush returns once the session's events so far are in the bucket.
func (t *Trail) Flush(ctx context.Context, tenant, session string) error {
	if err := t.store(ctx, sessionKey{tenant, session}, true); err != nil {
		return fmt.Errorf("store the audit trail: %w", err)
	}
	nudge(t.flushed)
	return nil
}

// storeAll is called only by Run.
func (t *Trail) storeAll(ctx context.Context, last bool) error {
	var waiting []sessionKey
	t.mu.Lock()
	for key, q := range t.sessions {
		if len(q.entries) > 0 || q.dropped > 0 {
			waiting = append(waiting, key)
		} else if q.spent() {
			delete(t.sessions, key)
		}
	}
	t.mu.Unlock()
	err := each(waiting, func(key sessionKey) error { return t.store(ctx, key, last) })
	t.mu.Lock()
	tenants := slices.Collect(maps.Keys(t.feeds))
	t.mu.Unlock()
	return errors.Join(err, each(tenants, func(tenant string) error { return t.feed(ctx, tenant) }))
}

// each does all the items, a few at once, and returns the first failure.
func each[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(parallel)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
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
	err := each(batches, func(entries []entry) error { return t.put(ctx, key.tenant, key.batchKey(entries), entries) })

	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.sessions[key]
	if q == nil {
		return nil // another call has stored them all
	}
	if q.failed = err != nil; q.failed {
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
	f.entries, q.entries = append(f.entries, q.entries[:n+1]...), slices.Clone(q.entries[n+1:])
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
			Kind: protocol.AuditDropped, Tenant: key.tenant, Session: key.session, Owner: q.owner, Count: q.dropped,
		}))
		q.dropped = 0
	}
	return slices.Clip(q.entries)
}

// feedQueue is what is in a tenant's trails and not yet in its feed.
type feedQueue struct {
	entries []entry // guarded by Trail.mu

	// Owned by Run: the batch on its way, and the number under which it may have arrived.
	sending []entry
	tried   int64
}

// feed appends what is queued by now to the tenant's feed.
func (t *Trail) feed(ctx context.Context, tenant string) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	t.mu.Lock()
	f := t.feeds[tenant]
	t.mu.Unlock()
	for f.sending != nil || t.load(tenant, f) {
		if err := t.send(ctx, tenant, f); err != nil {
			return err
		}
		t.mu.Lock()
		for _, e := range f.sending {
			t.sessions[sessionKey{tenant, e.Event.Session}].held -= e.size
			t.held -= e.size
		}
		for stream := range t.streams[tenant] {
			nudge(stream.fed)
		}
		t.mu.Unlock()
		f.sending, f.tried = nil, 0
	}
	return nil
}

// load makes the next batch to send, or else forgets the queue.
func (t *Trail) load(tenant string, f *feedQueue) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(f.entries) == 0 {
		delete(t.feeds, tenant)
		return false
	}
	slices.SortFunc(f.entries, byID)
	f.sending, f.entries = cut(f.entries)
	return true
}

// send stores the batch once, under the number after the newest. A write that
// seemed to fail may still land, so it moves on only from a number that holds another's batch.
func (t *Trail) send(ctx context.Context, tenant string, f *feedQueue) error {
	for {
		head, err := t.head(ctx, tenant)
		if err != nil {
			return err
		}
		if f.tried != 0 && f.tried <= head {
			there, err := t.read(ctx, tenant, feedKey(tenant, f.tried))
			if err != nil && !errors.Is(err, bucket.ErrNotFound) && !errors.Is(err, protocol.ErrSnapshotMismatch) {
				return err
			}
			if len(there.Entries) > 0 && byID(there.Entries[0], f.sending[0]) == 0 {
				return nil
			}
		}
		f.tried = head + 1
		key := feedKey(tenant, f.tried)
		sealed, err := t.seal(ctx, tenant, key, f.sending)
		if err == nil {
			_, err = t.env.Bucket.Swap(ctx, key, "", sealed)
		}
		if !errors.Is(err, bucket.ErrConflict) {
			return err
		}
		select {
		case <-time.After(rand.N(rivalDelay)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
