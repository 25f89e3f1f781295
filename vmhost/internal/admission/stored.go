package admission

import (
	"context"
	"fmt"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/directory"
	"github.com/berth-sh/berth/vmhost/internal/record"
)

// The count of stored sessions lives in the directory, which may lose it, so it is made again from
// the bucket's lists every so often. What is counted lasts for two of those, and so errors pass.
const recountEvery = 30 * time.Minute

// The members of a count's mark. It is whole until the first that was counted may run out,
// and fresh until a recount is due.
const markWhole, markFresh = "whole", "fresh"

func (c *Counter) stored(tenant string, user cluster.Owner) []directory.Counter {
	quotas := c.Policies.Of(tenant).Quotas
	return directory.Counters("stored", user.Key(), quotas.Tenant.Stored, quotas.User.Stored)
}

// Admit counts new sessions towards their quotas: all of them, or none. A call counts as one create.
func (c *Counter) Admit(ctx context.Context, tenant string, user cluster.Owner, ids ...string) error {
	quotas := c.Policies.Of(tenant).Quotas
	rates := directory.Counters("creates", user.Key(), quotas.Tenant.CreatesPerSecond, quotas.User.CreatesPerSecond)
	if !unlimited(rates) {
		tooFast := refusal{protocol.ErrRateLimited, "creates a second"}
		if err := c.take(ctx, tenant, rates, time.Second, tooFast, ids[0]); err != nil {
			return err
		}
	}
	stored := c.stored(tenant, user)
	if unlimited(stored) {
		return nil
	}
	for i, whose := range []cluster.Owner{record.Everyone, user} {
		if err := c.recount(ctx, tenant, whose, stored[i]); err != nil {
			return err
		}
	}
	full := refusal{protocol.ErrStoredQuota, "sessions, awake or asleep; delete one"}
	return c.take(ctx, tenant, stored, 2*recountEvery, full, ids...)
}

// Withdraw undoes Admit for a session that a call failed to make, unless its record was written after all.
// A call with the same idempotency key may be writing it: either this sees that, or that call counts it again.
func (c *Counter) Withdraw(ctx context.Context, tenant string, user cluster.Owner, id string) {
	exists := func() bool {
		r, err := c.Records.Get(ctx, tenant, id)
		return err == nil && r.State != protocol.StateTerminated
	}
	if unlimited(c.stored(tenant, user)) || exists() {
		return
	}
	c.Uncount(ctx, tenant, user, id)
	if exists() {
		c.Count(ctx, tenant, user, id)
	}
}

// Count makes sure that a session whose record has been written is among the stored ones.
func (c *Counter) Count(ctx context.Context, tenant string, user cluster.Owner, id string) {
	if !unlimited(c.stored(tenant, user)) {
		unbounded := directory.Counters("stored", user.Key(), 0, 0)
		_, _ = c.Directory.Take(ctx, tenant, unbounded, 2*recountEvery, id) // or the next recount does
	}
}

// Uncount takes a session off the count of stored ones, which may be left from a quota that will be set again.
func (c *Counter) Uncount(ctx context.Context, tenant string, user cluster.Owner, id string) {
	_ = c.Directory.Give(ctx, tenant, c.stored(tenant, user), id) // or it runs out
}

// recount fills a count from a list, unless that has been done lately under the settings
// that are in force. It waits for that only if the count cannot be relied on meanwhile.
func (c *Counter) recount(ctx context.Context, tenant string, user cluster.Owner, count directory.Counter) error {
	if count.Limit == 0 {
		return nil
	}
	mark := c.markOf(tenant, count)
	fill := func() error {
		_, err, _ := c.recounts.Do(tenant+"/"+mark, func() (any, error) {
			return nil, c.fill(ctx, tenant, user, count.Name, mark)
		})
		return err
	}
	marks, err := c.Directory.Count(ctx, tenant, mark)
	if err != nil {
		return directory.Down(err)
	}
	if marks == 0 {
		return fill()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if marks == 1 && !c.closed {
		c.recounting.Go(func() { _ = fill() }) // or the next create tries again
	}
	return nil
}

func (c *Counter) markOf(tenant string, count directory.Counter) string {
	return fmt.Sprintf("recounted:%s:%d", count.Name, c.Policies.Stored(tenant).UpdatedAt.UnixMilli())
}

func (c *Counter) fill(ctx context.Context, tenant string, user cluster.Owner, count, mark string) error {
	keep := func(name string, ttl time.Duration, members ...string) error {
		if _, err := c.Directory.Take(ctx, tenant, []directory.Counter{{Name: name}}, ttl, members...); err != nil {
			return directory.Down(err)
		}
		return nil
	}
	began := time.Now()
	for cursor, more := "", true; more; more = cursor != "" {
		ids, next, err := c.storedIDs(ctx, tenant, user, cursor)
		if err != nil {
			return err
		}
		if err := keep(count, 2*recountEvery, ids...); err != nil {
			return err
		}
		cursor = next
	}
	if err := keep(mark, 2*recountEvery-time.Since(began)-time.Minute, markWhole); err != nil {
		return err
	}
	return keep(mark, recountEvery, markFresh)
}

// storedIDs returns a page of a list. A create that was cut short leaves an entry that nobody can
// see or delete, so a list of one page, where that would matter, is checked against the records.
func (c *Counter) storedIDs(ctx context.Context, tenant string, user cluster.Owner, cursor string) (
	ids []string, next string, err error,
) {
	const page = 1000
	listed, next, err := c.Records.IDs(ctx, tenant, user, cursor, page)
	if err != nil || cursor != "" || next != "" {
		return listed, next, err
	}
	records, _, err := c.Records.Page(ctx, tenant, []cluster.Owner{user}, "", page)
	for _, r := range records {
		ids = append(ids, r.ID)
	}
	return ids, "", err
}
