package audit

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

// conflictDelay is the longest wait after another host has taken a feed's next number.
const conflictDelay = 200 * time.Millisecond

// feedQueue is what is in a tenant's trails and not yet in its feed.
type feedQueue struct {
	entries []entry // guarded by Trail.mu

	// Owned by feedAll: the batch on its way, and the number under which it may have arrived.
	sending []entry
	tried   int64
}

// feedAll has one caller at a time.
func (t *Trail) feedAll(ctx context.Context) error {
	t.mu.Lock()
	tenants := slices.Collect(maps.Keys(t.feeds))
	t.mu.Unlock()
	return bucket.All(tenants, func(tenant string) error { return t.feed(ctx, tenant) })
}

// feed appends what is queued by now to the tenant's feed.
func (t *Trail) feed(ctx context.Context, tenant string) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	t.mu.Lock()
	f := t.feeds[tenant]
	t.mu.Unlock()
	for f.sending != nil || t.nextBatch(tenant, f) {
		if err := t.send(ctx, tenant, f); err != nil {
			return err
		}
		t.mu.Lock()
		for _, e := range f.sending {
			t.sessions[sessionKey{tenant, e.Event.Session}].held -= e.size
			t.held -= e.size
		}
		for _, stream := range t.streams[tenant] {
			notify(stream.fed)
		}
		t.mu.Unlock()
		f.sending = nil
		f.tried = 0
	}
	return nil
}

// nextBatch makes the next batch to send, or else forgets the queue.
func (t *Trail) nextBatch(tenant string, f *feedQueue) bool {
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
		if err != nil {
			return err
		}
		if _, err := t.env.Bucket.Swap(ctx, key, "", sealed); !errors.Is(err, bucket.ErrConflict) {
			return err
		}
		if err := cluster.Sleep(ctx, rand.N(conflictDelay)); err != nil {
			return err
		}
	}
}
